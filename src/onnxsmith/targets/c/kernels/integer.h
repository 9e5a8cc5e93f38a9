/* Convolution of quantised values, with exact int32 sums. A matrix product is one with one tap.
 *
 * Sizes along the channels count 32-bit words, of two int16 values or of four bytes. */
#ifndef SMITH_INTEGER_H
#define SMITH_INTEGER_H

#include "window.h"

enum {
    SMITH_PAIRS,     /* The weights are panels of words, as in a float convolution. */
    SMITH_BYTES,     /* The same. The input's bytes are signed as SMITH_BYTE_DOT says. */
    SMITH_DEPTHWISE, /* Pairs. The weights are [taps, vectors, 2, LANES]: (even, 0) and (0, odd). */
};

/* A panel is filled up to whole runs of this many words. */
enum { SMITH_RUN_WORDS = 4 };

/* The sums never reach memory: a generated loop rescales each block and stores the result. */
typedef struct {
    void (*rest)(const smith_value *values, int64_t row, int64_t row_end, int64_t first,
                 int64_t last, const int32_t *sums, int64_t stride);
    const smith_value *values;
} smith_finisher;

typedef struct {
    const void *input, *weights;
    const void *padding; /* `depth` words of the zero point. */
    int method;
    smith_window window;
    int64_t groups, depth, columns;
    /* For `bounded.h`: the greatest energy that is safe with each run of each panel, and whether
     * two neighbouring products fit int16 whatever the input. */
    const uint8_t *limits;
    bool safe_pairs;
    smith_finisher epilogue;
} smith_integer_call;

void smith_integer_conv(smith_context *context, const smith_integer_call *call);

#endif
