#include "fixed.h"

#include "codes.h"
#include "dot.h"
#include "scalar.h"

/* AVX-512 has no more ports for integers than for floats, so there only VNNI gains. */
#if !(defined(SMITH_VNNI) || (SMITH_X86_VECTORS && SMITH_LANES == 8))
void smith_fixed_product(smith_context *context, const smith_compressed_call *call) {
    smith_compressed_product(context, call);
}
#else

enum { LEAST_ROWS = 8, LONGEST_SEGMENT = 128, MOST_ROWS = PANEL > 16 ? 96 : 192 };

typedef float eight __attribute__((vector_size(32), aligned(4), may_alias));
typedef int32_t eight_ints __attribute__((vector_size(32)));
typedef uint32_t four_words __attribute__((vector_size(16), aligned(4), may_alias));

typedef struct {
    const smith_compressed_call *call;
    int64_t segments;
    float *words; /* [segment, row, word] */
    float *units; /* [segment, row]: what one step stands for, or NaN. */
    smith_grid grid;
} fixed_job;

/* Returns the unit. A word holds values four apart, as masking finds them among the nibbles. */
SMITH_INLINE float fix_segment(const float *values, int64_t count, float *words) {
    /* Magnitudes order as their bits do, with NaN last. */
    int32_t bits = 0;
    for (int64_t k = 0; k < count; k += 8)
        for (int lane = 0; lane < 8; lane++) {
            const int32_t own = (int32_t)smith_bits(values[k + lane]) & INT32_MAX;
            bits = own > bits ? own : bits;
        }
    const float largest = smith_from_bits((uint32_t)bits);
    if (bits && !(largest > 0x1p-64f && largest < 0x1p64f)) return __builtin_nanf("");
    const float factor = bits ? INT16_MAX / largest : 0;
    for (int64_t k = 0; k < count; k += 8) {
        /* Adding 1.5 * 2^23 leaves the rounded integer in the low bits. */
        const eight rounded = *(const eight *)(values + k) * factor + 12582912.0f;
        const four_words *halves = (const four_words *)&rounded;
        *(four_words *)(words + k / 2) = (halves[0] & 0xffff) | halves[1] << 16;
    }
    return largest * (1.0f / INT16_MAX);
}

static void fix_rows(const void *shared, int64_t first, int64_t last, int thread) {
    const fixed_job *job = shared;
    const smith_compressed_call *call = job->call;
    const int64_t length = call->segment;
    (void)thread;
    for (int64_t row = first; row < last; row++)
        for (int64_t k = 0, at = row; k < call->depth; k += length, at += call->rows)
            job->units[at] = fix_segment(call->left + row * call->left_stride + k,
                                         size_min(length, call->depth - k),
                                         job->words + at * length / 2);
}

/* One segment of a panel, and the rows that it is multiplied by. */
typedef struct {
    vec_int panel[LONGEST_SEGMENT / 2][TILE_VECTORS];
    const float *scales, *words, *units;
    int64_t depth, stride; /* In words. */
} segment;

SMITH_INLINE void unpack_segment(const smith_compressed_call *call, int64_t k, int64_t column,
                                 segment *to) {
    const int64_t at = block_at(call, column / STRIP, k) * STRIP + column % STRIP;
    const uint32_t *codes = words_at(SMITH_UINT4, call, column, k);
    uintptr_t ahead = (uintptr_t)words_at(SMITH_UINT4, call, column + PANEL, k);
    vec_int shifts[TILE_VECTORS]; /* Minus the zero point, in both halves. */
    SMITH_UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
        const vec_int zeros = __builtin_convertvector(zeros_at(call, at + v * LANES), vec_int);
        shifts[v] = (vec_int)(((vec_unsigned)-zeros & 0xffff) * 0x10001);
    }
    for (int64_t word = 0; word < to->depth; word += 4, codes += PANEL, ahead += 4 * PANEL) {
        __builtin_prefetch((const void *)ahead, 0, 2);
        SMITH_UNROLL for (int v = 0; v < TILE_VECTORS; v++)
            SMITH_UNROLL for (int place = 0; place < 4; place++) {
                const vec_int pair = load_words(codes + v * LANES) >> 4 * place & 0x000f000f;
                to->panel[word + place][v] = vec_add_halves(pair, shifts[v]);
            }
    }
    to->scales = call->scales + at;
}

SMITH_INLINE void multiply_tile(int rows, const segment *work, int64_t row, vec *totals) {
    vec_int sums[TILE_ROWS][TILE_VECTORS];
    const float *left[TILE_ROWS];
    SMITH_UNROLL for (int r = 0; r < rows; r++) {
        left[r] = work->words + (row + r) * work->stride;
        SMITH_UNROLL for (int v = 0; v < TILE_VECTORS; v++) sums[r][v] = (vec_int){0};
    }
    for (int64_t four = 0; four < work->depth; four += 4)
        SMITH_UNROLL for (int k = 0; k < 4; k++)
            SMITH_UNROLL for (int r = 0; r < rows; r++) {
                const vec_int word = splat_word(left[r] + four + k);
                SMITH_UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                    sums[r][v] = vec_dot_pairs(sums[r][v], word, work->panel[four + k][v]);
            }
    SMITH_UNROLL for (int r = 0; r < rows; r++)
        SMITH_UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
            const vec sum = __builtin_convertvector(sums[r][v], vec) * work->units[row + r];
            totals[r * TILE_VECTORS + v] += sum * vec_load(work->scales + v * LANES);
        }
}

#define DEFINE(rows, unused)                                                 \
    static void tile_##rows(const segment *work, int64_t row, vec *totals) { \
        multiply_tile(rows, work, row, totals);                              \
    }
SMITH_TILE_HEIGHTS(DEFINE, 0)
#define LIST(rows, unused) tile_##rows,
static void (*const tiles[])(const segment *, int64_t, vec *) = {SMITH_TILE_HEIGHTS(LIST, 0)};

static void multiply_cell(const void *shared, int64_t task, int thread) {
    const fixed_job *job = shared;
    const smith_compressed_call *call = job->call;
    const smith_cell cell = smith_grid_cell(&job->grid, task);
    const int64_t length = call->segment, end = cell.column + cell.columns;
    vec totals[MOST_ROWS][TILE_VECTORS];
    segment work;
    work.stride = length / 2;
    (void)thread;
    for (int64_t column = cell.column; column < end; column += PANEL) {
        __builtin_memset(totals, 0, (size_t)cell.rows * sizeof *totals);
        for (int64_t k = 0, at = cell.row; k < call->depth; k += length, at += call->rows) {
            work.depth = size_min(length, call->depth - k) / 2;
            work.words = job->words + at * work.stride;
            work.units = job->units + at;
            unpack_segment(call, k, column, &work);
            for (int64_t row = 0, rows; row < cell.rows; row += rows) {
                rows = smith_tile_rows(cell.rows - row);
                tiles[rows - 1](&work, row, totals[row]);
            }
        }
        for (int64_t row = 0; row < cell.rows; row++)
            store_row(call, totals[row], cell.row + row, column,
                      size_min(PANEL, end - column));
    }
    smith_finish_block(&call->epilogue, cell.row, cell.rows, cell.column, cell.columns);
}

static bool fix(smith_context *context, const fixed_job *job) {
    const smith_compressed_call *call = job->call;
    smith_split(context, fix_rows, job, call->rows, (double)call->depth / 2);
    bool finite = true;
    for (int64_t at = 0; at < job->segments * call->rows; at++) finite &= job->units[at] >= 0;
    return finite;
}

void smith_fixed_product(smith_context *context, const smith_compressed_call *call) {
    const int64_t rows = call->rows, depth = call->depth;
    fixed_job job = {.call = call, .segments = size_ceil(depth, call->segment)};
    job.words = call->scratch;
    job.units = job.words + job.segments * rows * call->segment / 2;
    if (rows < LEAST_ROWS || !fix(context, &job)) {
        smith_compressed_product(context, call);
        return;
    }
    job.grid = smith_plan_grid(context, 1, rows, depth, call->columns, MOST_ROWS);
    smith_run_grid(context, &job.grid, 1, multiply_cell, &job);
}
#endif
