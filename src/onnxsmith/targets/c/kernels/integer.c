#include "integer.h"

#include "dot.h"
#include "tile.h"

enum {
    STAGE = LANES == 1 ? 256 : 8192, /* Sums that wait on the stack for the epilogue. */
    PASS_TAPS = TABLE_SIZE / (4 * TILE_ROWS),
    MOST_ROWS = STAGE / PANEL < 192 ? STAGE / PANEL : 192,
    RUN = 4, /* Pixels that a depthwise convolution takes at a time. */
};

typedef struct {
    const float *const *table;
    int64_t rows, taps, depth, stride;
    bool adds; /* To the sums of the taps before. */
    uintptr_t fetch_step;
} pass;

SMITH_INLINE void multiply_tile(int method, int rows, int vectors, const pass *work, int64_t row,
                                const float *panel, int32_t *out, uintptr_t fetch) {
    vec_int sums[TILE_ROWS][TILE_VECTORS];
    SMITH_UNROLL for (int r = 0; r < rows; r++)
        SMITH_UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = (vec_int){0};
    const int64_t depth = work->depth, stride = work->stride;
    const uintptr_t fetch_step = work->fetch_step;
    const float *const *table = work->table + row;
    for (int64_t taps = work->taps; taps; taps--, table += work->rows) {
        const float *left[TILE_ROWS];
        SMITH_UNROLL for (int r = 0; r < rows; r++) left[r] = table[r];
        _Pragma("GCC unroll 2")
        for (int64_t k = 0; k < depth; k++, panel += PANEL, fetch += fetch_step) {
            __builtin_prefetch((const void *)fetch, 0, 2);
            SMITH_UNROLL for (int r = 0; r < rows; r++) {
                const vec_int word = splat_word(left[r] + k);
                SMITH_UNROLL for (int v = 0; v < vectors; v++) {
                    const vec_int right = load_words(panel + v * LANES);
                    sums[r][v] = method == SMITH_BYTES ? vec_dot_bytes(sums[r][v], word, right)
                                                       : vec_dot_pairs(sums[r][v], word, right);
                }
            }
        }
    }
    if (work->adds)
        SMITH_UNROLL for (int r = 0; r < rows; r++)
            SMITH_UNROLL for (int v = 0; v < vectors; v++)
                sums[r][v] += load_words(out + r * stride + v * LANES);
    SMITH_UNROLL for (int r = 0; r < rows; r++)
        SMITH_UNROLL for (int v = 0; v < vectors; v++)
            store_words(out + r * stride + v * LANES, sums[r][v]);
}

typedef void (*tile_function)(const pass *, int64_t, const float *, int32_t *, uintptr_t);
#define DEFINE(method, rows, vectors)                                                        \
    static void method##_##rows##x##vectors(const pass *work, int64_t row, const float *panel, \
                                            int32_t *out, uintptr_t fetch) {                 \
        multiply_tile(SMITH_##method, rows, vectors, work, row, panel, out, fetch);          \
    }
#define DEFINE_PAIRS(rows, vectors) DEFINE(PAIRS, rows, vectors)
#define LIST_PAIRS(rows, vectors) [SMITH_PAIRS][vectors - 1][rows - 1] = PAIRS_##rows##x##vectors,
#if !SMITH_BOUNDED
#define DEFINE_BYTES(rows, vectors) DEFINE(BYTES, rows, vectors)
#define LIST_BYTES(rows, vectors) [SMITH_BYTES][vectors - 1][rows - 1] = BYTES_##rows##x##vectors,
#else
#define DEFINE_BYTES(rows, vectors)
#define LIST_BYTES(rows, vectors)
#endif
SMITH_TILE_SHAPES(DEFINE_PAIRS)
SMITH_TILE_SHAPES(DEFINE_BYTES)
static const tile_function tiles[2][TILE_VECTORS][TILE_ROWS] = {
    SMITH_TILE_SHAPES(LIST_PAIRS) SMITH_TILE_SHAPES(LIST_BYTES)};

static void multiply(int method, const pass *work, const float *panel, int64_t panel_stride,
                     int64_t columns, int32_t *sums) {
    for (int64_t column = 0; column < columns; column += PANEL, panel += panel_stride) {
        const tile_function *tile = tiles[method][size_ceil(size_min(PANEL, columns - column), LANES) - 1];
        uintptr_t fetch = (uintptr_t)(panel + panel_stride);
        for (int64_t row = 0, rows; row < work->rows; row += rows) {
            rows = smith_tile_rows(work->rows - row);
            tile[rows - 1](work, row, panel, sums + row * work->stride + column, fetch);
            fetch += work->fetch_step * (uintptr_t)(work->taps * work->depth);
        }
    }
}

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
#if SMITH_LANES == 1
    *low = even, *high = odd;
#elif defined(__clang__)
    *low = __builtin_shufflevector(even, odd, LOW), *high = __builtin_shufflevector(even, odd, HIGH);
#else
    *low = __builtin_shuffle(even, odd, (vec_int){LOW});
    *high = __builtin_shuffle(even, odd, (vec_int){HIGH});
#endif
}

SMITH_INLINE void weigh_pixels(int pixels, const pass *work, int64_t row, int64_t word,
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
    const int64_t stride = work->stride;
    const bool adds = work->adds;
    SMITH_UNROLL for (int p = 0; p < pixels; p++, out += stride) {
        vec_int low, high;
        interleave(even[p], odd[p], &low, &high);
        if (adds) low += load_words(out), high += load_words(out + LANES);
        store_words(out, low);
        store_words(out + LANES, high);
    }
}

static void weigh(const pass *shared, const float *weights, int64_t column, int64_t columns,
                  int32_t *sums) {
    const pass work = *shared;
    int64_t row = 0;
    for (; row + RUN <= work.rows; row += RUN, sums += RUN * work.stride)
        for (int64_t at = column; at < column + columns; at += 2 * LANES)
            weigh_pixels(RUN, &work, row, at / 2, weights + at, sums + at - column);
    for (; row < work.rows; row++, sums += work.stride)
        for (int64_t at = column; at < column + columns; at += 2 * LANES)
            weigh_pixels(1, &work, row, at / 2, weights + at, sums + at - column);
}

typedef struct {
    const smith_integer_call *call;
    smith_grid grid;
    int64_t taps, pass_taps;
} integer_job;

static void convolve_cell(const void *shared, int64_t task, int thread) {
    const integer_job *job = shared;
    const smith_integer_call *call = job->call;
    const smith_cell cell = smith_grid_cell(&job->grid, task);
    const float *input = (const float *)call->input + cell.matrix * call->depth;
    const float *weights = call->weights, *table[TABLE_SIZE];
    const int64_t runs = size_ceil(job->taps * call->depth, SMITH_RUN_WORDS);
    const int64_t panel_stride = runs * SMITH_RUN_WORDS * PANEL, end = cell.column + cell.columns;
    _Alignas(64) int32_t sums[STAGE];
    pass work = {.table = table, .rows = cell.rows, .depth = call->depth};
    work.stride = size_min(STAGE / cell.rows / PANEL, size_ceil(cell.columns, PANEL)) * PANEL;
    work.fetch_step = size_ceil(PANEL * sizeof(float), size_ceil(cell.rows, TILE_ROWS));
    (void)thread;
    for (int64_t column = cell.column; column < end; column += work.stride) {
        const int64_t columns = size_min(work.stride, end - column);
        const int64_t panel = cell.matrix * size_ceil(call->columns, PANEL) + column / PANEL;
        for (int64_t tap = 0; tap < job->taps; tap += work.taps) {
            work.taps = size_min(job->pass_taps, job->taps - tap);
            work.adds = tap > 0;
            if (column == cell.column || work.taps < job->taps)
                smith_point_at_pixels(&call->window, input, call->padding, cell.row, cell.rows, tap,
                                      work.taps, table);
            if (call->method == SMITH_DEPTHWISE)
                weigh(&work, weights + tap * 2 * call->depth, column, columns, sums);
            else
                multiply(call->method, &work, weights + panel * panel_stride + tap * call->depth * PANEL,
                         panel_stride, columns, sums);
        }
        const int64_t first = cell.matrix * call->columns + column;
        call->epilogue.rest(call->epilogue.values, cell.row, cell.row + cell.rows, first,
                            first + columns, sums, work.stride);
    }
}

void smith_integer_conv(smith_context *context, const smith_integer_call *call) {
    const int64_t rows = call->window.images * smith_volume(call->window.output);
    const int64_t taps = smith_volume(call->window.kernel);
    if (!rows || !call->groups || !call->columns) return;
    integer_job job = {.call = call, .taps = taps};
    job.pass_taps = size_ceil(taps, size_ceil(taps, PASS_TAPS));
    const int64_t depth = taps * (call->method == SMITH_DEPTHWISE ? 1 : call->depth);
    int64_t most_rows = size_min(TABLE_SIZE / job.pass_taps, MOST_ROWS);
    /* Weights that stay in the cache can be read often, and the epilogue likes whole rows. */
    if (depth * call->columns <= 32768)
        most_rows = size_min(most_rows, size_max(STAGE / 2 / call->columns, 2 * TILE_ROWS));
    job.grid = smith_plan_grid(context, call->groups, rows, depth + 8, call->columns, most_rows);
    smith_run_grid(context, &job.grid, call->groups, convolve_cell, &job);
}
