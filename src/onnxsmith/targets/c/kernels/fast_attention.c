#include "fast_attention.h"

#include "heads.h"
#include "qd16_tile.h"

/* No product of two norms, nor a weight's peak by a column's sum, passes 2^31. */
#define QUERY_NORM 32700.0f
#define WEIGHT_PEAK 16383.0f
#define COLUMN_SUM 130000.0f
#define ROUNDER 12582912.0f
/* The rounding of a block's largest value must not drown another: a factor of 32, squared. */
#define WIDEST_RANGE 1024.0f

/* out = out*keep + left*panel, where a word of the left is at r*row_step + k*depth_step. After
 * `depth` words of the panel come its units; a row's own is `left_units` from its start. */
typedef struct {
    const float *panel, *keep;
    int64_t depth, row_step, depth_step, left_units;
} word_product;

SMITH_INLINE void multiply_tile(int rows, int vectors, const word_product *product,
                                const float *first, float *out) {
    vec_int sums[TILE_ROWS][TILE_VECTORS];
    const float *left[TILE_ROWS], *panel = product->panel, *keep = product->keep;
    SMITH_UNROLL for (int r = 0; r < rows; r++) {
        left[r] = first + r * product->row_step;
        SMITH_UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = (vec_int){0};
    }
    const int64_t step = product->depth_step, units = product->left_units;
    const float *const end = panel + product->depth * PANEL;
    int64_t k = 0;
    do smith_dot_step(INT16_PAIRS, rows, vectors, sums, left, k, panel);
    while (k += step, (panel += PANEL) != end);
    vec results[TILE_ROWS][TILE_VECTORS];
    SMITH_UNROLL for (int r = 0; r < rows; r++)
        SMITH_UNROLL for (int v = 0; v < vectors; v++)
            results[r][v] = __builtin_convertvector(sums[r][v], vec) * left[r][units] * vec_load(end + v * LANES);
    smith_store_beside_kept(rows, vectors, results, keep, out);
}

#define DEFINE(rows, vectors)                                                                        \
    static void tile_##rows##x##vectors(const word_product *product, const float *left, float *out) { \
        multiply_tile(rows, vectors, product, left, out);                                            \
    }
SMITH_TILE_SHAPES(DEFINE)
static void (*const tiles[TILE_VECTORS][TILE_ROWS])(const word_product *, const float *,
                                                    float *) = {SMITH_TILE_SHAPES(SMITH_LIST_TILE)};

static void multiply(const word_product *product, const float *left, int64_t count, int64_t lanes,
                     float *out) {
    for (int64_t row = 0, rows; row < count; row += rows) {
        rows = smith_tile_rows(count - row);
        tiles[(lanes - 1) / LANES][rows - 1](product, left + row * product->row_step, out + row * PANEL);
    }
}

SMITH_INLINE bool is_ordinary(float squares) {
    return squares == 0 || (squares > 0x1p-100f && squares < 0x1p100f);
}

/* [width, PANEL] as [width/2 + 1, PANEL]. */
static bool round_queries(int64_t width, const float *panel, float *to) {
    bool ordinary = true;
    for (int lane = 0; lane < PANEL; lane += LANES, panel += LANES, to += LANES) {
        vec squares = {0}, unit;
        for (int64_t d = 0; d < width; d++) squares += vec_load(panel + d * PANEL) * vec_load(panel + d * PANEL);
        for (int i = 0; i < LANES; i++) {
            ordinary &= is_ordinary(squares[i]);
            unit[i] = __builtin_sqrtf(squares[i]) * (1 / QUERY_NORM);
        }
        const vec scale = vec_select(unit > 0, 1 / unit, (vec){0});
        for (int64_t word = 0; word < width / 2; word++) {
            const float *low = panel + (word + word / LANES * LANES) * PANEL;
            const vec_int words = vec_narrow_pairs(vec_load(low) * scale, vec_load(low + LANES * PANEL) * scale);
            vec_store(to + word * PANEL, (vec)words);
        }
        vec_store(to + width / 2 * PANEL, unit);
    }
    return ordinary;
}

SMITH_INLINE float sum_squares(const float *row, int64_t width) {
    vec squares = {0};
    for (int64_t d = 0; d < width; d += LANES) squares += vec_load(row + d) * vec_load(row + d);
    return vec_sum(squares);
}

/* [count, width] as [count, width/2 + 1]. */
static bool round_keys(const float *key, int64_t count, int64_t width, float *to) {
    for (; count; count--) {
        const float squares = sum_squares(key, width), norm = __builtin_sqrtf(squares);
        const float scale = squares ? ROW_NORM / norm : 0;
        if (!is_ordinary(squares)) return false;
        for (int64_t d = 0; d < width; d += 2 * LANES, key += 2 * LANES, to += LANES)
            vec_store(to, (vec)vec_narrow_pairs(vec_load(key) * scale, vec_load(key + LANES) * scale));
        *to++ = norm * (1 / ROW_NORM);
    }
    return true;
}

/* [count, width] as a row of units, and then a row of words for each two. */
static bool round_values(const float *values, int64_t count, int64_t width, float *to) {
    float least = __FLT_MAX__, most = 0;
    for (int64_t k = 0; k < count; k++) {
        const float squares = sum_squares(values + k * width, width);
        if (!is_ordinary(squares)) return false;
        least = squares < least ? squares : least, most = squares > most ? squares : most;
    }
    if (most > WIDEST_RANGE * least) return false;
    for (int64_t d = 0; d < width; d += LANES, values += LANES, to += LANES) {
        vec sum = {0}, peak = {0};
        for (int64_t k = 0; k < count; k++) {
            const vec size = (vec)((vec_int)vec_load(values + k * width) & 0x7fffffff);
            sum += size, peak = vec_max(size, peak);
        }
        const vec unit = vec_max(vec_max(sum / COLUMN_SUM, peak / ROW_NORM), vec_splat(__FLT_MIN__));
        const vec scale = 1 / unit;
        vec_store(to, unit);
        for (int64_t k = 0; k < count; k += 2) {
            const vec next = k + 1 < count ? vec_load(values + (k + 1) * width) : (vec){0};
            const vec_int words = vec_narrow_pairs(vec_load(values + k * width) * scale, next * scale);
            vec_store(to + (k / 2 + 1) * width, (vec)words);
        }
    }
    return true;
}

static bool round_block(const smith_attention_call *call, const smith_key_block *block) {
    float *const values = block->rounded + block->count * (call->width / 2 + 1);
    return round_keys(block->keys, block->count, call->width, block->rounded) &&
           round_values(block->values, block->count, call->value_width, values);
}

static void score(const smith_attention_call *call, const smith_key_block *block,
                  const smith_query_panel *panel) {
    const int64_t words = call->width / 2;
    const word_product product = {panel->rounded, NULL, words, words + 1, 1, words};
    multiply(&product, block->rounded, panel->seen, panel->lanes, panel->scores);
}

/* In place, as words and then their unit. The total is of the weights as they are rounded. */
static void soften(float *scores, int64_t keys, float *peak, float *total, float *keep) {
    const vec own = smith_peak_of_scores(scores, keys, vec_splat(-__FLT_MAX__));
    const vec before = vec_load(peak), most = vec_max(own, before);
    vec sum = {0}, x[VEC_WAYS];
    for (int64_t k = keys; k % VEC_WAYS; k++) vec_store(scores + k * PANEL, vec_splat(MASKED));
    for (int64_t k = 0; k < keys; k += VEC_WAYS) {
        SMITH_UNROLL for (int i = 0; i < VEC_WAYS; i++) x[i] = vec_load(scores + (k + i) * PANEL) - own;
        vec_decay_all(VEC_WAYS, x);
        SMITH_UNROLL for (int i = 0; i < VEC_WAYS; i++) x[i] = x[i] * WEIGHT_PEAK + ROUNDER;
        SMITH_UNROLL for (int i = 0; i < VEC_WAYS; i += 2) {
            const vec_unsigned words = ((vec_unsigned)x[i] & 0xffff) | (vec_unsigned)x[i + 1] << 16;
            vec_store(scores + (k + i) / 2 * PANEL, (vec)words);
            sum += (x[i] - ROUNDER) + (x[i + 1] - ROUNDER);
        }
    }
    const vec kept = vec_decay(before - most), unit = vec_decay(own - most) * (1 / WEIGHT_PEAK);
    vec_store(scores + size_ceil(keys, 2) * PANEL, unit);
    vec_store(peak, most);
    vec_store(keep, kept);
    vec_store(total, vec_load(total) * kept + sum * unit);
}

static void blend(const smith_attention_call *call, const smith_key_block *block,
                  const smith_query_panel *panel) {
    const int64_t width = call->value_width;
    const float *values = block->rounded + block->count * (call->width / 2 + 1) + width;
    float keep[PANEL];
    for (int64_t lane = 0; lane < panel->lanes; lane += LANES)
        soften(panel->scores + lane, panel->seen, panel->peaks + lane, panel->totals + lane, keep + lane);
    const word_product product = {panel->scores, keep, size_ceil(panel->seen, 2), 1, width, -width};
    multiply(&product, values, width, panel->lanes, panel->sums);
}

void smith_fast_attention(smith_context *context, const smith_attention_call *call) {
    static const smith_arithmetic words = {round_queries, round_block, score, blend};
    smith_attend(context, call, &words);
}
