/* Scores are kept transposed, with a panel of queries across the lanes. Then the softmax needs no
 * sum across lanes, its result is already a packed panel, and keys and values need no packing. */
#include "attention.h"

#include <string.h>

#include "decoding.h"
#include "heads.h"
#include "tile.h"
#include "transpose.h"

enum { MOST_PANELS = 256 / PANEL };

/* out = out*keep + left*panel, where left[r][k] is at r*row_step + k*depth_step. */
typedef struct {
    const float *panel, *keep;
    int64_t depth, row_step, depth_step;
} panel_product;

SMITH_INLINE void multiply_tile(int rows, int vectors, const panel_product *product,
                                const float *first, float *out) {
    vec sums[TILE_ROWS][TILE_VECTORS];
    const float *left[TILE_ROWS], *panel = product->panel, *keep = product->keep;
    SMITH_UNROLL for (int r = 0; r < rows; r++) {
        left[r] = first + r * product->row_step;
        SMITH_UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = (vec){0};
    }
    const int64_t step = product->depth_step;
    const float *const end = panel + product->depth * PANEL;
#if !defined(__wasm__) && !defined(__aarch64__) /* There, unrolled loads push the sums out. */
#pragma GCC unroll 4
#endif
    for (int64_t k = 0; panel != end; k += step, panel += PANEL)
        smith_tile_step(rows, vectors, sums, left, k, panel);
    smith_store_beside_kept(rows, vectors, sums, keep, out);
}

#define DEFINE(rows, vectors)                                                            \
    static void tile_##rows##x##vectors(const panel_product *product, const float *left, \
                                        float *out) {                                    \
        multiply_tile(rows, vectors, product, left, out);                                \
    }
SMITH_TILE_SHAPES(DEFINE)
static void (*const tiles[TILE_VECTORS][TILE_ROWS])(const panel_product *, const float *,
                                                    float *) = {SMITH_TILE_SHAPES(SMITH_LIST_TILE)};

static void multiply(const panel_product *product, const float *left, int64_t count,
                     int64_t vectors, float *out) {
    for (int64_t row = 0, rows; row < count; row += rows) {
        rows = smith_tile_rows(count - row);
        tiles[vectors - 1][rows - 1](product, left + row * product->row_step, out + row * PANEL);
    }
}

SMITH_INLINE void apply_mask(bool replaces, const float *corner, const int64_t *strides,
                             float *scores, int64_t queries, int64_t keys) {
    const int64_t query_step = strides[2], key_step = strides[3];
    if (query_step == 0) {
        for (int64_t k = 0; k < keys; k++) {
            const float value = corner[k * key_step];
            if (__builtin_expect(value == 0, 1)) continue;
            for (float *at = scores + k * PANEL; at < scores + (k + 1) * PANEL; at += LANES)
                vec_store(at, mask_scores(replaces, vec_load(at), vec_splat(value)));
        }
    } else if (key_step == 1) {
        const smith_update update = replaces ? SMITH_WRITE_NONZERO : SMITH_ADD;
        smith_transpose(scores, PANEL, corner, query_step, queries, keys, 1, update);
    } else {
        for (int64_t q = 0; q < queries; q++, corner += query_step)
            for (int64_t k = 0, at = q; k < keys; k++, at += PANEL)
                scores[at] = mask_score(replaces, scores[at], corner[k * key_step]);
    }
}

static void apply_masks(const smith_attention_call *call, const head *at, float *scores,
                        int64_t query, int64_t queries, int64_t key, int64_t keys) {
    for (int index = 0; index < call->mask_count; index++) {
        const int64_t *strides = call->masks[index].strides;
        const float *corner = at->masks[index] + query * strides[2] + key * strides[3];
        if (call->masks[index].replaces) apply_mask(true, corner, strides, scores, queries, keys);
        else apply_mask(false, corner, strides, scores, queries, keys);
    }
    for (int64_t q = 0; call->causal && q < queries; q++)
        for (int64_t k = size_max(visible(call, query + q) - key, 0); k < keys; k++)
            scores[k * PANEL + q] = MASKED;
}

/* Turns scores into weights under the new peak, and says how much of the old sums to keep. */
static void soften(float *scores, int64_t keys, float *peak, float *total, float *keep) {
    const vec before = vec_load(peak), most = smith_peak_of_scores(scores, keys, before);
    const int64_t whole = keys - keys % VEC_WAYS;
    vec sum = {0}, x[VEC_WAYS];
    const vec kept = vec_decay(before - most);
    for (int64_t k = 0; k < whole; k += VEC_WAYS) {
        float *row = scores + k * PANEL;
        SMITH_UNROLL for (int i = 0; i < VEC_WAYS; i++) x[i] = vec_load(row + i * PANEL) - most;
        vec_decay_all(VEC_WAYS, x);
        SMITH_UNROLL for (int i = 0; i < VEC_WAYS; i++) vec_store(row + i * PANEL, x[i]);
        sum += (x[0] + x[1]) + (x[2] + x[3]);
    }
    for (int64_t k = whole; k < keys; k++) {
        const vec weight = vec_decay(vec_load(scores + k * PANEL) - most);
        vec_store(scores + k * PANEL, weight);
        sum += weight;
    }
    vec_store(peak, most);
    vec_store(keep, kept);
    vec_store(total, vec_load(total) * kept + sum);
}

static void score(const smith_attention_call *call, const smith_key_block *block,
                  const smith_query_panel *panel) {
    const panel_product product = {panel->queries, NULL, call->width, call->width, 1};
    multiply(&product, block->keys, panel->seen, size_ceil(panel->lanes, LANES), panel->scores);
}

static void blend(const smith_attention_call *call, const smith_key_block *block,
                  const smith_query_panel *panel) {
    float keep[PANEL];
    for (int64_t lane = 0; lane < panel->lanes; lane += LANES)
        soften(panel->scores + lane, panel->seen, panel->peaks + lane, panel->totals + lane, keep + lane);
    const panel_product product = {panel->scores, keep, panel->seen, 1, call->value_width};
    multiply(&product, block->values, call->value_width, size_ceil(panel->lanes, LANES), panel->sums);
}

static const smith_arithmetic floats = {.score = score, .blend = blend};

static void normalise_panel(const smith_attention_call *call, float *sums, const float *totals) {
    for (int lane = 0; lane < PANEL; lane += LANES) {
        const vec total = vec_load(totals + lane), factor = 1 / total;
        vec_int zero;
        for (int i = 0; i < LANES; i++) zero[i] = -gives_zeros(call, total[i]);
        for (float *at = sums + lane; at < sums + call->value_width * PANEL; at += PANEL)
            vec_store(at, vec_select(zero, (vec){0}, vec_load(at) * factor));
    }
}

enum { ROWS_AHEAD = 8 };

SMITH_INLINE void fetch_row(const float *row, int64_t width) {
    for (int64_t d = 0; d < width; d += 16) __builtin_prefetch(row + d);
}

/* Rows that are far apart would share a few sets of the cache. */
static const float *gather_rows(float *to, const float *from, int64_t rows, int64_t width,
                                int64_t stride) {
    if (stride == width) return from;
    for (int64_t row = 0; row < rows; row++) {
        fetch_row(from + size_min(row + ROWS_AHEAD, rows - 1) * stride, width);
        memcpy(to + row * width, from + row * stride, (size_t)width * sizeof *to);
    }
    return to;
}

typedef struct {
    int64_t start, end;
} key_range;

#define HIDDEN -1e30f

SMITH_INLINE bool are_hidden(const float *mask) {
    int hidden = 0;
    SMITH_ROLLED for (int key = 0; key < 2 * LANES; key++) hidden += mask[key] <= HIDDEN;
    return hidden == 2 * LANES;
}

/* Less the keys at either end that a row of a mask hides. The start moves no further than `limit`. */
SMITH_INLINE key_range trim(key_range keys, const float *row, int64_t step, int64_t limit) {
    while (step == 1 && keys.end >= 2 * LANES && are_hidden(row + keys.end - 2 * LANES)) keys.end -= 2 * LANES;
    while (keys.end && row[(keys.end - 1) * step] <= HIDDEN) keys.end--;
    limit = size_min(limit, keys.end);
    while (step == 1 && keys.start + 2 * LANES <= limit && are_hidden(row + keys.start)) keys.start += 2 * LANES;
    while (keys.start < limit && row[keys.start * step] <= HIDDEN) keys.start++;
    return keys;
}

/* Widens a range to the keys that matter to a query. A mask from data is often causal too, and then
 * hides half; a sliding window hides nearly all. */
static void add_needed(const smith_attention_call *call, const head *at, int64_t query,
                       key_range *range) {
    const key_range seen = {0, visible(call, query)};
    key_range keys = seen;
    for (int index = call->mask_count - 1; index >= 0; index--) {
        const smith_mask *mask = &call->masks[index];
        keys = trim(keys, at->masks[index] + query * mask->strides[2], mask->strides[3], range->start);
        if (mask->replaces) break; /* It may bring back what earlier masks hide. */
    }
    /* Those get no weight beside an ordinary score, but a row of nothing else weighs them all. */
    float last = 0;
    for (int index = 0; keys.end && index < call->mask_count; index++) {
        const smith_mask *mask = &call->masks[index];
        const int64_t place = query * mask->strides[2] + (keys.end - 1) * mask->strides[3];
        last = mask_score(mask->replaces, last, at->masks[index][place]);
    }
    if (!keys.end || !(last > -1e20f)) keys = seen;
    *range = (key_range){size_min(range->start, keys.start), size_max(range->end, keys.end)};
}

/* Whether these rows could be left out: a NaN would show through an added mask, or a weight of 0. */
static bool are_moderate(const float *row, int64_t rows, int64_t width, int64_t stride) {
    const int64_t whole = width - width % LANES;
    vec squares = {0};
    float rest = 0;
    for (; rows > 0; rows--, row += stride) {
        vec own = {0};
        for (int64_t d = 0; d < whole; d += LANES) own += vec_load(row + d) * vec_load(row + d);
        for (int64_t d = whole; d < width; d++) rest += row[d] * row[d];
        squares += own;
    }
    return vec_sum(squares) + rest < 1e24f;
}

static bool may_skip(const smith_attention_call *call, const head *at, int64_t start, int64_t end) {
    const int64_t keys = call->key_strides[2], values = call->value_strides[2];
    return are_moderate(at->key + start * keys, end - start, call->width, keys) &&
           are_moderate(at->value + start * values, end - start, call->value_width, values);
}

/* The keys that each panel of these queries must read. Returns those that any must. */
static key_range find_ranges(const smith_attention_call *call, const head *at, int64_t first,
                             int64_t count, key_range *ranges) {
    const int64_t panels = size_ceil(count, PANEL), seen = visible(call, first + count - 1);
    key_range common = {0, seen}, any = {seen, 0};
    for (int64_t panel = 0; panel < panels; panel++) {
        key_range *range = &ranges[panel];
        *range = (key_range){seen, 0};
        for (int64_t q = panel * PANEL; q < size_min(count, (panel + 1) * PANEL); q++)
            add_needed(call, at, first + q, range);
        common = (key_range){size_max(common.start, range->start), size_min(common.end, range->end)};
    }
    const bool skips = !call->mask_count ||
                       (may_skip(call, at, 0, common.start) && may_skip(call, at, common.end, seen));
    for (int64_t panel = 0; panel < panels; panel++) {
        key_range *range = &ranges[panel];
        if (!skips) *range = (key_range){0, visible(call, first + size_min(count, (panel + 1) * PANEL) - 1)};
        any = (key_range){size_min(any.start, range->start), size_max(any.end, range->end)};
    }
    return any;
}

typedef struct {
    const smith_attention_call *call;
    const smith_arithmetic *narrow;
    int64_t panels, blocks;
} attention_job;

static void attend_block(const void *shared, int64_t task, int thread) {
    const attention_job *job = shared;
    const smith_attention_call *call = job->call;
    const int64_t index = task / job->blocks;
    const head at = find_head(call, index / call->heads, index % call->heads);
    const int64_t width = call->width, value_width = call->value_width, block = task % job->blocks;
    const int64_t first = job->panels * block / job->blocks * PANEL;
    const int64_t count =
        size_min(job->panels * (block + 1) / job->blocks * PANEL, call->queries) - first;
    const int64_t padded = size_ceil(count, PANEL) * PANEL;

    float *queries = call->scratch + thread * call->scratch_stride;
    float *sums = queries + padded * width, *totals = sums + padded * value_width;
    float *peaks = totals + padded, *scores = peaks + padded;
    float *key_copy = scores + call->key_block * PANEL;
    float *value_copy = key_copy + call->key_block * width;
    float *rounded_queries = value_copy + call->key_block * value_width;
    bool rounds = job->narrow;
    memset(queries, 0, (size_t)(peaks - queries) * sizeof *queries);
    for (int64_t q = 0; q < padded; q++) peaks[q] = -__FLT_MAX__;
    for (int64_t q = 0, stride = call->query_strides[2]; q < count; q += PANEL) {
        const float *from = at.query + (first + q) * stride;
        for (int64_t row = q ? PANEL : 0; row < size_min(2 * PANEL, count - q); row++)
            fetch_row(from + row * stride, width);
        smith_transpose(queries + q * width, PANEL, from, stride, size_min(PANEL, count - q), width,
                        call->scale, SMITH_WRITE);
        rounds = rounds && job->narrow->round_queries(width, queries + q * width, rounded_queries + q * width);
    }

    const int64_t key_stride = call->key_strides[2], value_stride = call->value_strides[2];
    key_range ranges[MOST_PANELS];
    const key_range reach = find_ranges(call, &at, first, count, ranges);
    const int64_t length = reach.end - reach.start;
    const int64_t key_block = length ? size_ceil(length, size_ceil(length, call->key_block)) : 1;
    for (int64_t key = reach.start; key < reach.end; key += key_block) {
        const int64_t present = size_min(key_block, reach.end - key);
        const smith_key_block keys = {
            gather_rows(key_copy, at.key + key * key_stride, present, width, key_stride),
            gather_rows(value_copy, at.value + key * value_stride, present, value_width, value_stride),
            present,
            rounded_queries + padded * width,
        };
        const smith_arithmetic *way = rounds && job->narrow->round_block(call, &keys) ? job->narrow : &floats;
        for (int64_t q = 0; q < count; q += PANEL) {
            const smith_query_panel panel = {
                queries + q * width,        rounded_queries + q * width,
                size_min(PANEL, count - q), size_min(present, ranges[q / PANEL].end - key),
                scores,                     peaks + q,
                totals + q,                 sums + q * value_width,
            };
            if (panel.seen <= 0 || key + present <= ranges[q / PANEL].start) continue;
            way->score(call, &keys, &panel);
            apply_masks(call, &at, scores, first + q, panel.lanes, key, panel.seen);
            way->blend(call, &keys, &panel);
        }
    }

    for (int64_t q = 0, stride = call->heads * value_width; q < count; q += PANEL) {
        const int64_t lanes = size_min(PANEL, count - q);
        float *to = at.out + (first + q) * stride;
        for (int64_t row = 0; row < lanes; row++) fetch_row(to + row * stride, value_width);
        normalise_panel(call, sums + q * value_width, totals + q);
        smith_transpose(to, stride, sums + q * value_width, PANEL, value_width, lanes, 1, SMITH_WRITE);
    }
}

void smith_attend(smith_context *context, const smith_attention_call *call,
                  const smith_arithmetic *narrow) {
    const int64_t heads = call->batch * call->heads;
    const double cycles = (double)call->keys * (call->width + call->value_width + 24) / (2 * LANES);
    if (!heads || !call->queries) return;
    if (call->queries <= call->few) {
        smith_attend_few(context, call);
        return;
    }
    const int threads = smith_threads_for(context, cycles * heads * call->queries);
    attention_job job = {call, call->queries < 4 * LANES ? NULL : narrow, size_ceil(call->queries, PANEL), 0};
    job.blocks = size_max(size_ceil(call->queries, call->query_block), size_ceil(threads, heads));
    job.blocks = size_min(job.blocks, job.panels);
    if (threads > 1) smith_parallel(context, attend_block, &job, heads * job.blocks);
    else for (int64_t task = 0; task < heads * job.blocks; task++) attend_block(&job, task, 0);
}

void smith_attention(smith_context *context, const smith_attention_call *call) {
    smith_attend(context, call, NULL);
}
