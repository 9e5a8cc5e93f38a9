/* Products of [rows, depth] floats and a constant matrix that stays compressed.
 *
 * One row is multiplied by a strip of ROW_PANELS panels at once. The codes lie as [panel in its
 * strip, strip, depth, column], the last strip filled up: a core needs several long streams to
 * read memory at its full speed. Nibbles and bfloat16 are unpacked by masking, so there each
 * column has a 32-bit word, which holds its next codes from the low bits up. */
#ifndef SMITH_COMPRESSED_H
#define SMITH_COMPRESSED_H

#include "epilogue.h"

typedef enum { SMITH_UINT4, SMITH_INT8, SMITH_FLOAT16, SMITH_BFLOAT16 } smith_coding;

typedef struct {
    const float *left;
    const void *codes;
    /* Integers stand for (code - zero) * scale. Both are [strip, block, column]. */
    const float *scales, *zeros;
    float zero; /* For all, where `zeros` is NULL. */
    smith_coding coding;
    float *out;
    int64_t rows, columns, left_stride;
    int64_t depth, block; /* Both fill whole words. The last block may be short. */
    /* For `fixed.h`: a divisor of the block, at most 128, and [segments, rows, segment/2 + 1]. */
    int64_t segment;
    float *scratch;
    smith_epilogue epilogue;
} smith_compressed_call;

void smith_compressed_product(smith_context *context, const smith_compressed_call *call);

#endif
