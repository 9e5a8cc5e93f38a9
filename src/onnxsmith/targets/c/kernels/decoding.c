/* Reading the cache is nearly all the work, so it is read once: the query heads that share a key
 * head take each block of it together. Threads divide the keys, not the heads, which may be few
 * and lie side by side, and their partial sums are merged at the end. */
#include "decoding.h"

#include <string.h>

#include "heads.h"
#include "vector.h"

/* A tile is up to ROWS queries by SPAN keys, or by SPAN vectors of a value. */
enum { ROWS = 3, SPAN = 4, BLOCK = 32, LINE = 16 };

/* One query of one head, over the keys so far. */
typedef struct {
    float peak, total, sums[];
} partial;

/* Rows to fetch for a later block. They may lie past the end, so they are only numbers. */
typedef struct {
    uintptr_t first, step;
} lookahead;

typedef struct {
    const float *query[ROWS], *keys, *values;
    partial *state[ROWS];
    int64_t count;
    lookahead next_keys, next_values;
    float weights[ROWS][BLOCK];
} tile;

SMITH_INLINE vec pick(vec a, vec b, vec_int lanes) {
#if defined(__clang__)
    vec picked;
    SMITH_UNROLL for (int i = 0; i < LANES; i++)
        picked[i] = lanes[i] < LANES ? a[lanes[i]] : b[lanes[i] - LANES];
    return picked;
#else
    return __builtin_shuffle(a, b, lanes);
#endif
}

/* Lane i of the result is the sum of vector i. */
SMITH_INLINE vec sum_each(const vec *vectors) {
    vec v[LANES];
    vec_int lane;
    SMITH_UNROLL for (int i = 0; i < LANES; i++) v[i] = vectors[i], lane[i] = i;
    SMITH_UNROLL for (int level = 0; level < 4; level++) {
        const int half = LANES >> (level + 1);
        const vec_int own = lane + (((lane & half) != 0) & LANES);
        SMITH_UNROLL for (int i = 0; i < half; i++)
            v[i] = pick(v[i], v[i + half], own) + pick(v[i], v[i + half], own ^ half);
    }
    return v[0];
}

/* Memory is quickest in order. Where heads lie side by side, each fetches a run of the next
 * block's rows for all of them; otherwise its own. */
static lookahead look_ahead(const smith_attention_call *call, const float *block, int64_t group,
                            const int64_t *steps, int64_t width) {
    const bool woven = steps[2] == call->key_heads * width;
    const int64_t start = BLOCK * steps[2] + group * (woven ? BLOCK * width : steps[1]);
    return (lookahead){(uintptr_t)block + (uintptr_t)start * sizeof(float),
                       (uintptr_t)(woven ? width : steps[2]) * sizeof(float)};
}

SMITH_INLINE void fetch(lookahead rows, int64_t row, int64_t column, int64_t count) {
    const uintptr_t first = rows.first + (uintptr_t)row * rows.step;
    for (int64_t d = column; d < column + count; d += LINE)
        __builtin_prefetch((const void *)(first + (uintptr_t)d * sizeof(float)));
}

SMITH_INLINE void score(int rows, const smith_attention_call *call, tile *at) {
    const int64_t width = call->width, whole = width - width % LANES, step = call->key_strides[2];
    const int64_t padded = size_ceil(at->count, LANES) * LANES;
    vec dots[ROWS][BLOCK];
    for (int64_t k = 0; k < padded; k += SPAN) {
        const float *key[SPAN];
        vec sums[ROWS][SPAN];
        SMITH_UNROLL for (int j = 0; j < SPAN; j++) {
            key[j] = at->keys + size_min(k + j, at->count - 1) * step;
            SMITH_UNROLL for (int r = 0; r < rows; r++) sums[r][j] = (vec){0};
        }
        for (int64_t d = 0; d < whole; d += LANES)
            SMITH_UNROLL for (int j = 0; j < SPAN; j++) {
                if (j * LANES % LINE == 0) fetch(at->next_keys, k, SPAN * d + j * LANES, 1);
                SMITH_UNROLL for (int r = 0; r < rows; r++)
                    sums[r][j] += vec_load(at->query[r] + d) * vec_load(key[j] + d);
            }
        SMITH_UNROLL for (int r = 0; r < rows; r++)
            SMITH_UNROLL for (int j = 0; j < SPAN; j++) dots[r][k + j] = sums[r][j];
    }
    for (int r = 0; r < rows; r++) {
        for (int64_t d = whole; d < width; d++)
            for (int64_t k = 0; k < at->count; k++)
                dots[r][k][0] += at->query[r][d] * at->keys[k * step + d];
        for (int64_t k = 0; k < padded; k += LANES)
            vec_store(at->weights[r] + k, sum_each(dots[r] + k) * call->scale);
    }
}

/* Turns the first `seen` scores of a block into weights under the new peak, and the others to 0. */
static void soften(float *scores, int64_t seen, partial *state, int64_t width) {
    for (int64_t k = size_max(seen, 0); k < BLOCK; k++) scores[k] = MASKED;
    vec most = vec_splat(state->peak), total = {0};
    SMITH_UNROLL for (int k = 0; k < BLOCK; k += LANES) most = vec_max(vec_load(scores + k), most);
    float peak = state->peak;
    SMITH_UNROLL for (int i = 0; i < LANES; i++) peak = most[i] > peak ? most[i] : peak;
    for (int k = 0; k < BLOCK; k += LANES) {
        const vec weights = vec_decay(vec_load(scores + k) - peak);
        vec_store(scores + k, weights);
        total += weights;
    }
    if (peak > state->peak) {
        const float keep = vec_decay(vec_splat(state->peak - peak))[0];
        for (int64_t d = 0; d < width; d++) state->sums[d] *= keep;
        state->total *= keep;
        state->peak = peak;
    }
    state->total += vec_sum(total);
}

SMITH_INLINE void blend_columns(int rows, int vectors, const smith_attention_call *call,
                                const tile *at, int64_t column) {
    const int64_t step = call->value_strides[2];
    const float *value = at->values + column;
    vec sums[ROWS][SPAN];
    SMITH_UNROLL for (int r = 0; r < rows; r++)
        SMITH_UNROLL for (int v = 0; v < vectors; v++)
            sums[r][v] = vec_load(at->state[r]->sums + column + v * LANES);
    for (int64_t k = 0; k < at->count; k++, value += step) {
        fetch(at->next_values, k, column, vectors * LANES);
        SMITH_UNROLL for (int v = 0; v < vectors; v++)
            SMITH_UNROLL for (int r = 0; r < rows; r++)
                sums[r][v] += vec_splat(at->weights[r][k]) * vec_load(value + v * LANES);
    }
    SMITH_UNROLL for (int r = 0; r < rows; r++)
        SMITH_UNROLL for (int v = 0; v < vectors; v++)
            vec_store(at->state[r]->sums + column + v * LANES, sums[r][v]);
}

SMITH_INLINE void blend(int rows, const smith_attention_call *call, const tile *at) {
    const int64_t width = call->value_width;
    int64_t d = 0;
    for (; d + SPAN * LANES <= width; d += SPAN * LANES) blend_columns(rows, SPAN, call, at, d);
    for (; d + LANES <= width; d += LANES) blend_columns(rows, 1, call, at, d);
    for (; d < width; d++)
        for (int r = 0; r < rows; r++)
            for (int64_t k = 0; k < at->count; k++)
                at->state[r]->sums[d] += at->weights[r][k] * at->values[k * call->value_strides[2] + d];
}

#define DEFINE(rows)                                                                          \
    static void score_##rows(const smith_attention_call *call, tile *at) { score(rows, call, at); } \
    static void blend_##rows(const smith_attention_call *call, tile *at) { blend(rows, call, at); }
DEFINE(1) DEFINE(2) DEFINE(3)
typedef void (*tile_step)(const smith_attention_call *, tile *);
static const tile_step scores[ROWS] = {score_1, score_2, score_3};
static const tile_step blends[ROWS] = {blend_1, blend_2, blend_3};

typedef struct {
    const smith_attention_call *call;
    /* The keys that any query sees, and into how many parts they are divided. */
    int64_t reach, parts;
} few_job;

/* A task is one part of one item of the batch. A row is one query of one head. */
static partial *find_partial(const smith_attention_call *call, int64_t task, int64_t row) {
    const int64_t index = task * call->heads * call->queries + row;
    return (partial *)(call->partials + index * (2 + call->value_width));
}

static void apply_masks(const smith_attention_call *call, const head *own, float *row,
                        int64_t query, int64_t key, int64_t keys) {
    for (int index = 0; index < call->mask_count; index++) {
        const int64_t *steps = call->masks[index].strides;
        const float *mask = own->masks[index] + query * steps[2] + key * steps[3];
        const bool replaces = call->masks[index].replaces;
        int64_t k = 0;
        for (; steps[3] == 1 && k + LANES <= keys; k += LANES)
            vec_store(row + k, mask_scores(replaces, vec_load(row + k), vec_load(mask + k)));
        for (; k < keys; k++) row[k] = mask_score(replaces, row[k], mask[k * steps[3]]);
    }
}

/* The rows of one key head, over `at->count` keys from `key` on. */
static void attend_group(const few_job *job, int64_t task, int64_t group, int64_t key, tile *at) {
    const smith_attention_call *call = job->call;
    const int64_t size = call->heads / call->key_heads * call->queries;
    for (int64_t done = 0, rows; done < size; done += rows) {
        rows = size - done == ROWS + 1 ? 2 : size_min(size - done, ROWS);
        head heads[ROWS];
        for (int r = 0; r < rows; r++) {
            const int64_t row = group * size + done + r, query = row % call->queries;
            heads[r] = find_head(call, task / job->parts, row / call->queries);
            at->query[r] = heads[r].query + query * call->query_strides[2];
            at->state[r] = find_partial(call, task, row);
        }
        scores[rows - 1](call, at);
        for (int r = 0; r < rows; r++) {
            const int64_t query = (group * size + done + r) % call->queries;
            const int64_t seen = size_min(visible(call, query) - key, at->count);
            apply_masks(call, &heads[r], at->weights[r], query, key, seen);
            soften(at->weights[r], seen, at->state[r], call->value_width);
        }
        blends[rows - 1](call, at);
    }
}

static void attend_part(const void *shared, int64_t task, int thread) {
    const few_job *job = shared;
    const smith_attention_call *call = job->call;
    const int64_t part = task % job->parts, last = job->reach * (part + 1) / job->parts;
    const int64_t *key_steps = call->key_strides, *value_steps = call->value_strides;
    const head first = find_head(call, task / job->parts, 0);
    (void)thread;
    for (int64_t row = 0; row < call->heads * call->queries; row++) {
        partial *state = find_partial(call, task, row);
        state->peak = -__FLT_MAX__, state->total = 0;
        memset(state->sums, 0, (size_t)call->value_width * sizeof(float));
    }
    tile at;
    for (int64_t key = job->reach * part / job->parts; key < last; key += BLOCK) {
        const float *keys = first.key + key * key_steps[2];
        const float *values = first.value + key * value_steps[2];
        at.count = size_min(BLOCK, last - key);
        for (int64_t group = 0; group < call->key_heads; group++) {
            at.keys = keys + group * key_steps[1];
            at.values = values + group * value_steps[1];
            at.next_keys = look_ahead(call, keys, group, key_steps, call->width);
            at.next_values = look_ahead(call, values, group, value_steps, call->value_width);
            attend_group(job, task, group, key, &at);
        }
    }
}

static void merge_parts(const few_job *job, int64_t image, int64_t row) {
    const smith_attention_call *call = job->call;
    const int64_t width = call->value_width, first = image * job->parts, last = first + job->parts;
    float *out = find_head(call, image, row / call->queries).out;
    out += row % call->queries * call->heads * width;
    float peak = -__FLT_MAX__, total = 0;
    for (int64_t task = first; task < last; task++)
        if (find_partial(call, task, row)->peak > peak) peak = find_partial(call, task, row)->peak;
    memset(out, 0, (size_t)width * sizeof *out);
    for (int64_t task = first; task < last; task++) {
        const partial *state = find_partial(call, task, row);
        const float keep = vec_decay(vec_splat(state->peak - peak))[0];
        total += state->total * keep;
        for (int64_t d = 0; d < width; d++) out[d] += state->sums[d] * keep;
    }
    const bool zeros = gives_zeros(call, total);
    for (int64_t d = 0; d < width; d++) out[d] = zeros ? 0 : out[d] * (1 / total);
}

void smith_attend_few(smith_context *context, const smith_attention_call *call) {
    const int64_t rows = call->heads * call->queries, reach = visible(call, call->queries - 1);
    const double cycles = (double)reach * rows * (call->width + call->value_width + 24) / LANES;
    const int threads = smith_threads_for(context, cycles * call->batch);
    few_job job = {call, reach, 1};
    while (job.parts < threads && call->batch * job.parts % threads) job.parts++;
    const int64_t tasks = call->batch * job.parts;
    if (threads > 1) smith_parallel(context, attend_part, &job, tasks);
    else for (int64_t task = 0; task < tasks; task++) attend_part(&job, task, 0);
    for (int64_t image = 0; image < call->batch; image++)
        for (int64_t row = 0; row < rows; row++) merge_parts(&job, image, row);
}
