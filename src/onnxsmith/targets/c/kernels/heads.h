/* What the attention kernels share. */
#ifndef SMITH_HEADS_H
#define SMITH_HEADS_H

#include "attention.h"
#include "tile.h"

#define MASKED (-__builtin_inff())

typedef struct {
    const float *query, *key, *value;
    float *out;
    const float *masks[SMITH_MOST_MASKS];
} head;

SMITH_INLINE head find_head(const smith_attention_call *call, int64_t image, int64_t own) {
    const int64_t shared = own / (call->heads / call->key_heads);
    head found = {
        call->query + image * call->query_strides[0] + own * call->query_strides[1],
        call->key + image * call->key_strides[0] + shared * call->key_strides[1],
        call->value + image * call->value_strides[0] + shared * call->value_strides[1],
        call->out + (image * call->queries * call->heads + own) * call->value_width,
        {NULL},
    };
    for (int index = 0; index < call->mask_count; index++) {
        const smith_mask *mask = &call->masks[index];
        found.masks[index] = mask->values + image * mask->strides[0] + own * mask->strides[1];
    }
    return found;
}

SMITH_INLINE float mask_score(bool replaces, float score, float mask) {
    return replaces && mask != 0 ? mask : score + mask;
}

SMITH_INLINE vec mask_scores(bool replaces, vec scores, vec mask) {
    return replaces ? vec_select(mask != 0, mask, scores) : scores + mask;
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

/* Some keys and their values, in dense rows. */
typedef struct {
    const float *keys, *values;
    int64_t count;
    float *rounded; /* Room for both, in another arithmetic. */
} smith_key_block;

/* Up to PANEL queries, one in each lane, which see the first `seen` keys of a block. */
typedef struct {
    const float *queries, *rounded;
    int64_t lanes, seen;
    float *scores, *peaks, *totals, *sums;
} smith_query_panel;

/* How a block is multiplied. Where rounding returns false, that part stays in float32. */
typedef struct {
    bool (*round_queries)(int64_t width, const float *panel, float *to);
    bool (*round_block)(const smith_attention_call *, const smith_key_block *);
    void (*score)(const smith_attention_call *, const smith_key_block *, const smith_query_panel *);
    /* Turns the scores into weights, and adds the weighted values to the sums. */
    void (*blend)(const smith_attention_call *, const smith_key_block *, const smith_query_panel *);
} smith_arithmetic;

/* `narrow` may be NULL. */
void smith_attend(smith_context *context, const smith_attention_call *call,
                  const smith_arithmetic *narrow);

/* out = out*keep + tile, in a panel. Without `keep`, it is the tile alone. */
SMITH_INLINE void smith_store_beside_kept(int rows, int vectors, vec tile[TILE_ROWS][TILE_VECTORS],
                                          const float *keep, float *out) {
    if (keep)
        SMITH_UNROLL for (int v = 0; v < vectors; v++)
            SMITH_UNROLL for (int r = 0; r < rows; r++)
                tile[r][v] += vec_load(out + r * PANEL + v * LANES) * vec_load(keep + v * LANES);
    SMITH_UNROLL for (int r = 0; r < rows; r++)
        SMITH_UNROLL for (int v = 0; v < vectors; v++)
            vec_store(out + r * PANEL + v * LANES, tile[r][v]);
}

SMITH_INLINE vec smith_peak_of_scores(const float *scores, int64_t keys, vec most) {
    int64_t k = 0;
    for (vec x[4]; k + 4 <= keys; k += 4) {
        SMITH_UNROLL for (int i = 0; i < 4; i++) x[i] = vec_load(scores + (k + i) * PANEL);
        most = vec_max(vec_max(vec_max(x[0], x[1]), vec_max(x[2], x[3])), most);
    }
    for (; k < keys; k++) most = vec_max(vec_load(scores + k * PANEL), most);
    return most;
}

#endif
