/* What the two attention kernels share. */
#ifndef SMITH_HEADS_H
#define SMITH_HEADS_H

#include "attention.h"

#define MASKED (-__builtin_inff())

typedef struct {
    const float *query, *key, *value, *mask;
    float *out;
} head;

SMITH_INLINE head find_head(const smith_attention_call *call, int64_t image, int64_t own) {
    const int64_t shared = own / (call->heads / call->key_heads), *mask = call->mask_strides;
    return (head){
        call->query + image * call->query_strides[0] + own * call->query_strides[1],
        call->key + image * call->key_strides[0] + shared * call->key_strides[1],
        call->value + image * call->value_strides[0] + shared * call->value_strides[1],
        call->mask ? call->mask + image * mask[0] + own * mask[1] : NULL,
        call->out + (image * call->queries * call->heads + own) * call->value_width,
    };
}

/* How many keys a query sees. */
SMITH_INLINE int64_t visible(const smith_attention_call *call, int64_t query) {
    if (!call->causal) return call->keys;
    return size_max(size_min(query + call->causal_offset + 1, call->keys), 0);
}

/* Whether the result of a query whose weights have this total is zeros, not its sums divided. */
SMITH_INLINE bool gives_zeros(const smith_attention_call *call, float total) {
    const bool masked = total == 0 && (call->zero_masked_rows || !call->keys);
    return masked || (call->zero_nan_rows && !(total > 0));
}

#endif
