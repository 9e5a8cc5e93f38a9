#include "config.h"

/* Only this file needs the extension, so no build has to ask for it. */
#if SMITH_FLOAT16_PRODUCTS && !defined(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC)
#define ASKS_FOR_FLOAT16
#if defined(__clang__) && __clang_major__ >= 16
#pragma clang attribute push(__attribute__((target("fp16"))), apply_to = function)
#elif defined(__clang__)
#pragma clang attribute push(__attribute__((target("fullfp16"))), apply_to = function)
#else
#pragma GCC target("+fp16")
#endif
#endif

#include "qd16_tile.h"

enum { CACHED_WORDS = 66000, MOST_ROWS = 300 };
/* Each addition in float16 rounds, so such sums move to float32 after this many words. */
enum { SUMMED_WORDS = 32 };

#if SMITH_FLOAT16_PRODUCTS
#define PAIRS FLOAT16_PAIRS
SMITH_INLINE vec widen_sums(vec_int sums) {
    vec low, high;
    __asm__("fcvtl %0.4s, %2.4h\n\tfcvtl2 %1.4s, %2.8h\n\tfaddp %0.4s, %0.4s, %1.4s"
            : "=&w"(low), "=&w"(high)
            : "w"(sums));
    return low;
}
#else
#define PAIRS INT16_PAIRS
SMITH_INLINE vec widen_sums(vec_int sums) { return __builtin_convertvector(sums, vec); }
#endif

/* Of one tap. */
SMITH_INLINE void multiply_tile(int rows, int vectors, const smith_block *block, int64_t row,
                                int64_t column, const float *panel, smith_lookahead ahead) {
    vec totals[TILE_ROWS][TILE_VECTORS];
    const int64_t words = block->depth - 1, end = block->offset + words;
    const float *left[TILE_ROWS], *const units = panel + words * PANEL;
    SMITH_UNROLL for (int r = 0; r < rows; r++) left[r] = block->table[row + r];
    if (words >= LONG_TILE / 2) smith_fetch_results(rows, vectors, block, row, column);
    int64_t k = block->offset;
    do {
        vec_int sums[TILE_ROWS][TILE_VECTORS];
        SMITH_UNROLL for (int r = 0; r < rows; r++)
            SMITH_UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = (vec_int){0};
        const bool is_first = !SMITH_FLOAT16_PRODUCTS || k == block->offset;
        const int64_t stop = SMITH_FLOAT16_PRODUCTS ? size_min(k + SUMMED_WORDS, end) : end;
        do {
            smith_fetch_ahead(&ahead);
            SMITH_UNROLL for (int i = 0; i < TILE_STEPS; i++)
                smith_dot_step(PAIRS, rows, vectors, sums, left, k + i, panel + i * PANEL);
        } while (panel += TILE_STEPS * PANEL, (k += TILE_STEPS) < stop);
        vec wide[TILE_ROWS][TILE_VECTORS];
        SMITH_UNROLL for (int r = 0; r < rows; r++)
            SMITH_UNROLL for (int v = 0; v < vectors; v++) wide[r][v] = widen_sums(sums[r][v]);
        /* Unless these are in memory, what follows pushes the sums out of their registers. */
        __asm__("" : "+m"(wide));
        if (SMITH_FLOAT16_PRODUCTS) __asm__("" : "+m"(totals));
        SMITH_UNROLL for (int v = 0; v < vectors; v++) {
            const float *bias = block->epilogue.bias;
            const vec start = bias ? vec_load(bias + column + v * LANES) : (vec){0};
            SMITH_UNROLL for (int r = 0; r < rows; r++)
                totals[r][v] = wide[r][v] * vec_load(units + v * LANES) * left[r][end] +
                               (is_first ? start : totals[r][v]);
        }
    } while (SMITH_FLOAT16_PRODUCTS && k < end);
    smith_store_tile(rows, vectors, totals, block, row, column);
}

SMITH_DEFINE_TILES(tiles);

void smith_multiply_narrow_block(const smith_block *block) {
    smith_block part = *block;
    part.taps = 1;
    for (int64_t tap = 0; tap < block->taps; tap++, part.table += block->rows) {
        const bool last = tap == block->taps - 1;
        part.panels = block->panels + tap * block->depth * PANEL;
        part.next_panel = last ? block->next_panel : part.panels + block->depth * PANEL;
        part.epilogue = smith_pass_epilogue(block->epilogue, block, tap == 0, last);
        smith_multiply_tiles(&part, tiles);
    }
}

void smith_block_by_segments(int64_t segment, smith_blocking *blocking) {
    blocking->pass_depth = segment / 2 + 1;
    blocking->most_rows = size_min(CACHED_WORDS / blocking->pass_depth, MOST_ROWS);
    blocking->column_unit = PANEL;
}

/* For values whose squares a float cannot sum: divides them by their norm, and returns that. */
static __attribute__((noinline)) float normalise_with_care(float *values, int64_t count) {
    double squares = 0;
    for (int64_t k = 0; k < count; k++) squares += (double)values[k] * values[k];
    const double norm = __builtin_sqrt(squares);
    if (norm == 0 || norm * 0 != 0) return (float)(norm * 0);
    for (int64_t k = 0; k < count; k++) values[k] = (float)(values[k] / norm);
    return (float)norm;
}

/* Returns whether the values were of ordinary size. */
SMITH_INLINE bool narrow_segment(const float *from, const float *factors, int64_t count,
                                 int64_t segment, float *to) {
    _Alignas(64) float values[LONGEST_SEGMENT];
    vec squares[2] = {{0}, {0}};
    int64_t k = 0;
    for (; k + 2 * LANES <= count; k += 2 * LANES)
        SMITH_UNROLL for (int half = 0; half < 2; half++) {
            const int64_t at = k + half * LANES;
            const vec value = factors ? vec_load(from + at) * vec_load(factors + at) : vec_load(from + at);
            vec_store(values + at, value);
            squares[half] += value * value;
        }
    float sum = vec_sum(squares[0] + squares[1]);
    for (; k < segment; k++) {
        values[k] = k >= count ? 0 : factors ? from[k] * factors[k] : from[k];
        sum += values[k] * values[k];
    }
    const bool ordinary = sum > 0x1p-100f && sum < 0x1p100f;
    const float norm = ordinary ? __builtin_sqrtf(sum) : normalise_with_care(values, count);
    const float scale = ordinary ? ROW_NORM / norm : ROW_NORM;
    for (k = 0; k < segment; k += 2 * LANES, to += LANES)
        store_words((int32_t *)to, vec_narrow_pairs(vec_load(values + k) * scale,
                                                    vec_load(values + k + LANES) * scale));
    *to = norm * (1 / ROW_NORM);
    return ordinary || norm == 0;
}

typedef struct {
    const smith_gemm_call *call;
    const float *factors;
    int64_t segment, stride, packed_stride;
    bool gathers; /* The pixel that each row of the result reads, and not all of the image. */
    bool *ordinary;
} narrowing_job;

static void narrow_span(const void *shared, int64_t first, int64_t last, int thread) {
    const narrowing_job job = *(const narrowing_job *)shared;
    const int64_t depth = job.call->depth;
    float *to = job.call->scratch + first * job.packed_stride;
    bool ordinary = true;
    (void)thread;
    for (int64_t row = first; row < last; row++) {
        const float *left = job.call->left;
        if (job.gathers)
            smith_point_at_pixels(&job.call->window, left, job.call->padding, row, 1, 0, 1, &left);
        else
            left += row * job.stride;
        for (int64_t k = 0; k < depth; k += job.segment, to += job.segment / 2 + 1) {
            const int64_t count = size_min(job.segment, depth - k);
            ordinary &= job.factors ? narrow_segment(left + k, job.factors + k, count, job.segment, to)
                                    : narrow_segment(left + k, NULL, count, job.segment, to);
        }
    }
    if (!ordinary) __atomic_store_n(job.ordinary, false, __ATOMIC_RELAXED);
}

bool smith_narrow_rows(smith_context *context, smith_gemm_call *call, int64_t segment,
                       const float *factors) {
    const smith_window *window = &call->window;
    const int64_t inputs = call->padding ? window->images * smith_volume(window->input) : call->rows;
    const bool gathers = call->rows < inputs && smith_count_taps(call) == 1;
    const int64_t stride = call->padding ? window->pitch : call->left_strides[1];
    const int64_t words = size_ceil(call->depth, segment) * (segment / 2 + 1);
    bool ordinary = true;
    const narrowing_job job = {call, factors, segment, stride, words, gathers, &ordinary};
    smith_split(context, narrow_span, &job, gathers ? call->rows : inputs, 4.0 * call->depth / LANES + 30);
    if (gathers) call->padding = NULL; /* What is left is a product. */
    call->left = call->scratch;
    call->depth = call->left_strides[1] = call->window.pitch = words;
    return ordinary;
}

#if defined(ASKS_FOR_FLOAT16) && defined(__clang__)
#pragma clang attribute pop
#endif
