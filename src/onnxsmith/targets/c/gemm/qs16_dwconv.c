#include "qs16_dwconv.h"

#include "dot_product.h"
#include "microkernel.h"

enum { RUN = 4, CELL_SIZE = 4096, MOST_ROWS = 192 }; /* A run is the pixels taken at a time. */

SMITH_INLINE void interleave(vec_int even, vec_int odd, vec_int *low, vec_int *high) {
#if SMITH_LANES == 16
#define LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif SMITH_LANES == 8
#define LOW 0, 8, 1, 9, 2, 10, 3, 11
#define HIGH 4, 12, 5, 13, 6, 14, 7, 15
#elif SMITH_LANES == 4
#define LOW 0, 4, 1, 5
#define HIGH 2, 6, 3, 7
#endif
#if defined(__clang__)
    *low = __builtin_shufflevector(even, odd, LOW), *high = __builtin_shufflevector(even, odd, HIGH);
#else
    *low = __builtin_shuffle(even, odd, (vec_int){LOW});
    *high = __builtin_shuffle(even, odd, (vec_int){HIGH});
#endif
}

SMITH_INLINE void weigh_pixels(int pixels, const smith_block *work, int64_t row, int64_t word,
                               const float *weights, int32_t *out) {
    vec_int even[RUN], odd[RUN];
    SMITH_UNROLL for (int p = 0; p < pixels; p++) even[p] = odd[p] = (vec_int){0};
    const float *const *table = work->table + row;
    for (int64_t taps = work->taps; taps; taps--, table += work->rows, weights += 2 * work->depth) {
        const vec_int for_even = load_words(weights), for_odd = load_words(weights + LANES);
        SMITH_UNROLL for (int p = 0; p < pixels; p++) {
            const vec_int values = load_words(table[p] + word);
            even[p] = vec_dot_pairs(even[p], values, for_even);
            odd[p] = vec_dot_pairs(odd[p], values, for_odd);
        }
    }
    const int64_t stride = work->out_stride;
    const bool adds = work->epilogue.residual;
    SMITH_UNROLL for (int p = 0; p < pixels; p++, out += stride) {
        vec_int low, high;
        interleave(even[p], odd[p], &low, &high);
        if (adds) low += load_words(out), high += load_words(out + LANES);
        store_words(out, low);
        store_words(out + LANES, high);
    }
}

static void multiply(const smith_pass *pass) {
    const smith_block work = pass->block;
    const float *weights = (const float *)pass->call->weights + 2 * pass->start;
    const int64_t column = pass->column, columns = work.columns;
    int32_t *sums = (int32_t *)work.out;
    int64_t row = 0;
    for (; row + RUN <= work.rows; row += RUN, sums += RUN * work.out_stride)
        for (int64_t at = column; at < column + columns; at += 2 * LANES)
            weigh_pixels(RUN, &work, row, at / 2, weights + at, sums + at - column);
    for (; row < work.rows; row++, sums += work.out_stride)
        for (int64_t at = column; at < column + columns; at += 2 * LANES)
            weigh_pixels(1, &work, row, at / 2, weights + at, sums + at - column);
}

static void adjust(const smith_gemm_call *call, smith_blocking *blocking) {
    blocking->most_rows = size_min(size_max(CELL_SIZE / call->columns, 2 * TILE_ROWS), MOST_ROWS);
    blocking->cost = 2.0 / (double)call->depth; /* A column reads one of its words. */
}

const smith_microkernel smith_qs16_dwconv = {.adjust = adjust, .multiply = multiply};
