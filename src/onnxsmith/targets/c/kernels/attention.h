/* Attention, tile by tile with an online softmax, so that the scores never exist as a whole. */
#ifndef SMITH_ATTENTION_H
#define SMITH_ATTENTION_H

#include "runtime.h"

typedef struct {
    /* [batch, heads, length, width], with dense rows. The mask may be NULL. */
    const float *query, *key, *value, *mask;
    float *out; /* [batch, queries, heads, value_width] */
    int64_t query_strides[3], key_strides[3], value_strides[3], mask_strides[4];
    int64_t batch, heads, key_heads, queries, keys, width, value_width;
    float scale;
    bool causal, zero_masked_rows, zero_nan_rows;
    bool exact; /* Read masked keys too, since a NaN among them spoils the result. */
    int64_t causal_offset;
    /* For each thread, (query_block + key_block) * (width + value_width + 2 + PANEL) floats or
     * more. `query_block` is a number of whole panels, and at most 256. */
    float *scratch;
    int64_t scratch_stride, query_block, key_block;
    /* Up to `few` queries need [batch, threads, heads, queries, 2 + value_width] floats instead. */
    float *partials;
    int64_t few;
} smith_attention_call;

void smith_attention(smith_context *context, const smith_attention_call *call);

#endif
