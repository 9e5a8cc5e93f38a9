/* Convolution along one axis with stride 1, by Winograd's minimal filtering at eight points.
 *
 * A tile is four outputs, `dilation` apart; six would cost a digit of accuracy. A kernel of more
 * than five taps comes in `pieces` of four, each of which reads the next tile's transformed input.
 * Channels in and out are whole vectors, and no window lies wholly in the padding. A tile whose
 * inputs differ widely in size is computed directly. */
#ifndef SMITH_WINOGRAD1D_H
#define SMITH_WINOGRAD1D_H

#include "epilogue.h"
#include "window.h"

typedef struct {
    const float *input;
    const float *panels; /* [panels, points, pieces*channels, PANEL] */
    const float *direct; /* [panels, taps*channels, PANEL] */
    const float *zeros;  /* A pixel of them. */
    float *out;
    /* For each thread, [points, (block + pieces)*dilation + 1, channels + 2*PANEL]. */
    float *scratch;
    float slope; /* Of a leaky rectifier on the input: between 0 and 1, or 0 for none. */
    smith_window window;
    int64_t pieces, columns;
    int64_t block; /* Runs of `dilation` tiles at a time; pieces*block*dilation is at most 384. */
    smith_epilogue epilogue;
} smith_winograd1d_call;

void smith_winograd1d(smith_context *context, const smith_winograd1d_call *call);

#endif
