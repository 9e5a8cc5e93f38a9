/* Windows that keep channels apart: depthwise convolution and pooling. */
#ifndef SMITH_DEPTHWISE_H
#define SMITH_DEPTHWISE_H

#include "epilogue.h"
#include "window.h"

enum { SMITH_WEIGHTED_SUM, SMITH_SUM, SMITH_MAXIMUM };
enum { SMITH_MOST_TAPS = 256 };

typedef struct {
    const float *input;
    const float *weights; /* [taps, channels], for a weighted sum. */
    const float *padding; /* A pixel to read in place of padding. */
    float *out;
    int combine;
    smith_window window;
    smith_epilogue epilogue;
} smith_depthwise_call;

void smith_depthwise(smith_context *context, const smith_depthwise_call *call);

#endif
