/* Convolution with stride 1 and a square kernel, by Winograd's minimal filtering.
 *
 * A tile of `size` by `size` outputs, a dilation apart, takes one product at each of `span`^2
 * points instead of one for each tap of each output. `span` is 4 or 6, and is `size` plus the
 * kernel's width less one. The planes of a volume's kernel count as more channels, of which there
 * must be a vector at least. A tile whose inputs differ widely in size is computed directly. */
#ifndef SMITH_WINOGRAD_H
#define SMITH_WINOGRAD_H

#include "epilogue.h"
#include "window.h"

enum { SMITH_MOST_PLANES = 7 };

typedef struct {
    const float *input;
    const float *panels; /* [panels, points, planes*channels, PANEL] */
    const float *direct; /* [panels, taps*channels, PANEL] */
    const float *zeros;  /* A pixel of them. */
    float *out;
    int64_t out_stride;
    /* For each thread, [points, block + 1, planes*channels + 3*PANEL]. */
    float *scratch;
    smith_window window;
    int64_t size, columns;
    int64_t block; /* The most tiles that are transformed at a time; at most 64. */
    smith_epilogue epilogue;
} smith_winograd_call;

void smith_winograd(smith_context *context, const smith_winograd_call *call);

#endif
