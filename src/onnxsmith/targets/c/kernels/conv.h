/* Direct convolution: a product whose left rows point into the image. */
#ifndef SMITH_CONV_H
#define SMITH_CONV_H

#include "epilogue.h"
#include "window.h"

typedef struct {
    const float *input;
    const float *panels; /* For each group, packed [taps*depth, columns]. */
    const float *zeros;  /* `groups`*`depth` of them, read in place of padding. */
    float *out;
    smith_window window;
    /* A tap reads `depth` values: a group's channels, or those of several neighbouring pixels. */
    int64_t groups, depth, columns;
    smith_epilogue epilogue;
} smith_conv_call;

void smith_conv(smith_context *context, const smith_conv_call *call);

#endif
