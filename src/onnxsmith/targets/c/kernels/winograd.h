/* 3x3 convolution with stride 1 by Winograd's minimal filtering.
 *
 * A tile of `size` by `size` outputs, 2 or 4, takes one product at each of (size + 2)^2 points
 * instead of 9 for each output. Channels in and out are whole vectors. A tile whose inputs differ
 * widely in size is computed directly. */
#ifndef SMITH_WINOGRAD_H
#define SMITH_WINOGRAD_H

#include "epilogue.h"
#include "window.h"

typedef struct {
    const float *input;
    const float *panels; /* [panels, points, channels, PANEL] */
    const float *direct; /* [panels, taps*channels, PANEL] */
    const float *zeros;  /* A pixel of them. */
    float *out;
    /* For each thread, [points, block + 1, channels + PANEL] and [points, block + 1, PANEL]. */
    float *scratch;
    smith_window window;
    int64_t size, columns;
    int64_t block; /* The most tiles that are transformed at a time; at most 64. */
    smith_epilogue epilogue;
} smith_winograd_call;

void smith_winograd(smith_context *context, const smith_winograd_call *call);

#endif
