/* Floats by a constant matrix that stays compressed, and is unpacked as it is multiplied.
 *
 * One row is multiplied by a strip of ROW_PANELS panels at once. The codes lie as [panel in its
 * strip, strip, depth, column], the last strip filled up: a core needs several long streams to
 * read memory at its full speed. Nibbles and bfloat16 are unpacked by masking, so there each
 * column has a 32-bit word, which holds its next codes from the low bits up. */
#ifndef SMITH_F32_QW_GEMM_H
#define SMITH_F32_QW_GEMM_H

#include "gemm.h"

typedef enum { SMITH_UINT4, SMITH_INT8, SMITH_FLOAT16, SMITH_BFLOAT16, SMITH_FLOAT32 } smith_coding;

typedef struct {
    smith_coding coding, scale_coding, zero_coding;
    /* Integers stand for (code - zero) * scale. Both are [strip, block, column]. */
    const void *scales, *zeros;
    float zero;           /* For all, where `zeros` is NULL. */
    int64_t depth, block; /* Both fill whole words. The last block may be short. */
    int64_t segment;      /* For `qd16_qw_gemm.h`. */
} smith_f32_qw_gemm_parameters;

extern const smith_microkernel smith_f32_qw_gemm;

#endif
