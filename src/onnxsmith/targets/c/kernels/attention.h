/* Attention, tile by tile with an online softmax, so that the scores never exist as a whole. */
#ifndef SMITH_ATTENTION_H
#define SMITH_ATTENTION_H

#include "runtime.h"

enum { SMITH_MOST_MASKS = 3 };

/* It is added to the scores, or replaces them wherever it is not 0. */
typedef struct {
    const float *values;
    int64_t strides[4];
    bool replaces;
} smith_mask;

typedef struct {
    const float *query, *key, *value; /* [batch, heads, length, width], with dense rows. */
    smith_mask masks[SMITH_MOST_MASKS];
    int mask_count;
    float *out; /* [batch, queries, heads, value_width] */
    int64_t query_strides[3], key_strides[3], value_strides[3];
    int64_t batch, heads, key_heads, queries, keys, width, value_width;
    float scale;
    bool causal, zero_masked_rows, zero_nan_rows;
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
