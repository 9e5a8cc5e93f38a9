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

/* Divides one query's sums, `step` apart, by the total of its weights. */
SMITH_INLINE void normalise(const smith_attention_call *call, const float *sums, int64_t step,
                            float total, float *out) {
    const bool masked = total == 0 && (call->zero_masked_rows || !call->keys);
    const bool zero = masked || (call->zero_nan_rows && !(total > 0));
    const float factor = 1 / total;
    for (int64_t d = 0; d < call->value_width; d++) out[d] = zero ? 0 : sums[d * step] * factor;
}

#endif
