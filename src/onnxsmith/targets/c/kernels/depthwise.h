/* Windows that keep channels apart, or nearly: pooling, depthwise convolution, and groups so narrow
 * that a vector holds a whole number of them. There must be a vector of channels or more. */
#ifndef SMITH_DEPTHWISE_H
#define SMITH_DEPTHWISE_H

#include "epilogue.h"
#include "window.h"

enum { SMITH_WEIGHTED_SUM, SMITH_GROUPED_SUM, SMITH_SUM, SMITH_MAXIMUM };
enum { SMITH_MOST_LINES = 256 }; /* Of a window. */

typedef struct {
    const float *input;
    const float *weights; /* [taps, share, channels], for a weighted sum. */
    const float *zeros;   /* A pixel of them, for a weighted sum. */
    float *out;
    int64_t out_stride;
    int combine;
    int64_t share; /* The channels that a group reads, and writes. */
    smith_window window;
    smith_epilogue epilogue;
} smith_depthwise_call;

void smith_depthwise(smith_context *context, const smith_depthwise_call *call);

/* Computes `count` pixels of one line, from `x` on, into the rows at `row`. Each line of the kernel
 * reads one of `lines`, which is NULL for padding. */
void smith_depthwise_line(const smith_depthwise_call *call, const float *const *lines, int64_t x,
                          int64_t count, int64_t row);

#endif
