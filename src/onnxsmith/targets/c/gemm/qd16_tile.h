/* Products of 16-bit values: int16 on x86 and in WebAssembly, float16 on Arm.
 *
 * The inner axis is cut into segments. Each segment of a row or column is scaled to a fixed
 * Euclidean norm, so by Cauchy and Schwarz no sum can overflow. A word holds two values that lie
 * LANES apart. After a segment's words comes one more: the float that undoes its scaling. */
#ifndef SMITH_QD16_TILE_H
#define SMITH_QD16_TILE_H

#include "integer_tile.h"

enum { LONGEST_SEGMENT = 1024 }; /* In values. A segment is a multiple of 2*LANES. */

#if SMITH_FLOAT16_PRODUCTS
#define ROW_NORM 128.0f
#else
#define ROW_NORM 32700.0f /* Rounding adds at most half the root of a segment's length. */
#endif

/* Rounds two vectors that are scaled already. */
SMITH_INLINE vec_int vec_narrow_pairs(vec low, vec high) {
#if SMITH_FLOAT16_PRODUCTS
    __asm__("fcvtn %0.4h, %0.4s\n\tfcvtn %1.4h, %1.4s\n\tzip1 %0.8h, %0.8h, %1.8h"
            : "+w"(low), "+w"(high));
    return (vec_int)low;
#else
    /* Adding 1.5 * 2^23 leaves the rounded integer in the low bits. */
    const vec_unsigned first = (vec_unsigned)(low + 12582912.0f);
    return (vec_int)((first & 0xffff) | (vec_unsigned)(high + 12582912.0f) << 16);
#endif
}

/* Rounds the left operand, times any `factors`, into `scratch`, and has the call read that.
 * Returns whether all its numbers were of ordinary size. A segment that is not finite gives NaN. */
bool smith_narrow_rows(smith_context *context, smith_gemm_call *call, int64_t segment,
                       const float *factors);

/* Makes each pass one segment. */
void smith_block_by_segments(int64_t segment, smith_blocking *blocking);

/* The block's depth is one segment's words, and the one after them. */
void smith_multiply_narrow_block(const smith_block *block);

#endif
