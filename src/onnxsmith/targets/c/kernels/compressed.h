/* Products of [rows, depth] floats and a constant matrix that stays compressed.
 *
 * The matrix lies in strips of STRIP columns, the last filled up. A strip is rows of 32-bit words,
 * a word for each column, which holds that column's next codes from the low bits up. Only float16
 * lies row after row, as the machines' conversions take it. */
#ifndef SMITH_COMPRESSED_H
#define SMITH_COMPRESSED_H

#include "epilogue.h"

typedef enum { SMITH_UINT4, SMITH_INT8, SMITH_FLOAT16, SMITH_BFLOAT16 } smith_coding;

typedef struct {
    const float *left;
    const void *codes;
    /* Integers stand for (code - zero) * scale. Both are [strips, blocks, STRIP]. */
    const float *scales, *zeros;
    float zero; /* For all, where `zeros` is NULL. */
    smith_coding coding;
    float *out;
    int64_t rows, columns, left_stride;
    int64_t depth, block; /* Both fill whole words. The last block may be short. */
    smith_epilogue epilogue;
} smith_compressed_call;

void smith_compressed_product(smith_context *context, const smith_compressed_call *call);

#endif
