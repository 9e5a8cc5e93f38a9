#include "bounded.h"

#include "dot.h"
#include "tile.h"

#if !SMITH_BOUNDED
void smith_bounded_conv(smith_context *context, const smith_integer_call *call) {
    smith_integer_conv(context, call);
}
#else

enum {
    RUN = SMITH_RUN_WORDS,
    MOST_ROWS = 64, /* A set of rows is the bits of an integer. */
    PASS_RUNS = 16,
    PASS_WORDS = PASS_RUNS * RUN,
    MOST_COLUMNS = 256,
    /* Rows spread over the cache's sets, and one scaled index finds both inputs and sums. */
    WORDS_STRIDE = PASS_WORDS + 8,
    STRIDE = 4 * WORDS_STRIDE,
};

typedef uint64_t row_set;
typedef char bytes __attribute__((vector_size(32), may_alias));
typedef uint8_t unsigned_bytes __attribute__((vector_size(32), may_alias));
typedef int16_t shorts __attribute__((vector_size(32)));
typedef uint16_t unsigned_shorts __attribute__((vector_size(32)));
typedef int32_t ints __attribute__((vector_size(32)));
typedef float floats __attribute__((vector_size(32)));
typedef uint32_t one_run __attribute__((vector_size(4 * RUN), may_alias));

/* The inputs of some rows, for a stretch of the inner axis. */
typedef struct {
    _Alignas(64) int32_t words[MOST_ROWS][WORDS_STRIDE];
    /* The greater sum of squares of a run's two halves, over 2048 and rounded up. */
    uint8_t energies[PASS_RUNS][MOST_ROWS];
    row_set nonzero[PASS_RUNS];
    int64_t runs;
} pass;

SMITH_INLINE void copy_words(int32_t *to, const float *from, int64_t count) {
    if (count >= 8) {
        for (int64_t at = 0; at < count - 8; at += 8) {
            __builtin_memcpy(to + at, from + at, 32);
            __asm__(""); /* Or this becomes a call. */
        }
        __builtin_memcpy(to + count - 8, from + count - 8, 32);
    } else if (count >= 4) {
        __builtin_memcpy(to, from, 16);
        __builtin_memcpy(to + count - 4, from + count - 4, 16);
    } else {
        SMITH_UNROLL for (int at = 0; at < 3; at++)
            if (at < count) __builtin_memcpy(to + at, from + at, 4);
    }
}

/* Words `start` to `end` of the cell's rows, counted through all taps, and then zeros. */
static void gather(const smith_integer_call *call, smith_cell cell, int64_t start, int64_t end,
                   pass *work) {
    const float *input = (const float *)call->input + cell.matrix * call->depth, *table[MOST_ROWS];
    if ((end - start) % 8)
        for (int64_t row = 0; row < cell.rows; row++)
            __builtin_memset(work->words[row] + (end - start) / 8 * 8, 0, 32);
    for (int64_t at = start, count; at < end; at += count) {
        const int64_t tap = at / call->depth, skip = at % call->depth;
        count = size_min(call->depth - skip, end - at);
        smith_point_at_pixels(&call->window, input, call->padding, cell.row, cell.rows, tap, 1, table);
        for (int64_t row = 0; row < cell.rows; row++)
            copy_words(work->words[row] + at - start, table[row] + skip, count);
    }
    work->runs = size_ceil(end - start, RUN);
}

/* No less than an eighth of each two neighbours' squares. Four of these add up within 16 bits. */
SMITH_INLINE ints squares(const int32_t *words) {
    const bytes values = *(const bytes *)words;
    const bytes eighths = ((bytes)((unsigned_shorts)values >> 3) & 31) + 1;
    return (ints)__builtin_ia32_pmaddubsw256(values, eighths);
}

SMITH_INLINE ints add_neighbours(ints a, ints b) {
    return (ints)__builtin_ia32_shufps256((floats)a, (floats)b, 0x88) +
           (ints)__builtin_ia32_shufps256((floats)a, (floats)b, 0xdd);
}

/* The energies of four rows: in the low half of one run, in the high half of the next. */
SMITH_INLINE ints energies_of_four(const int32_t *words) {
    const ints upper = add_neighbours(squares(words), squares(words + WORDS_STRIDE));
    const ints lower = add_neighbours(squares(words + 2 * WORDS_STRIDE), squares(words + 3 * WORDS_STRIDE));
    ints halves = (ints)(((unsigned_shorts)add_neighbours(upper, lower) + 255) >> 8);
    __asm__("vpmaxsw %1, %0, %0" : "+x"(halves) : "x"(halves >> 16));
    return halves & 255;
}

SMITH_INLINE row_set rows_above(const uint8_t energies[MOST_ROWS], uint8_t limit) {
    const unsigned_bytes *halves = (const unsigned_bytes *)energies;
    const uint32_t low = (uint32_t)__builtin_ia32_pmovmskb256((bytes)(halves[0] <= limit));
    const uint32_t high = (uint32_t)__builtin_ia32_pmovmskb256((bytes)(halves[1] <= limit));
    return ~(low | (row_set)high << 32);
}

static void measure(pass *work, int64_t rows) {
    for (int64_t row = 0; row < rows; row += 16)
        for (int64_t run = 0; run < work->runs; run += 2) {
            ints fours[4];
            SMITH_UNROLL for (int i = 0; i < 4; i++)
                fours[i] = row + 4 * i < rows ? energies_of_four(work->words[row + 4 * i] + run * RUN)
                                              : (ints){0};
            const bytes both = __builtin_ia32_packuswb256(__builtin_ia32_packusdw256(fours[0], fours[1]),
                                                          __builtin_ia32_packusdw256(fours[2], fours[3]));
            __builtin_memcpy(work->energies[run] + row, &both, 16);
            __builtin_memcpy(work->energies[run + 1] + row, (const char *)&both + 16, 16);
        }
    for (int64_t run = 0; run < work->runs; run++)
        work->nonzero[run] = rows_above(work->energies[run], 0) & ~(row_set)0 >> (MOST_ROWS - rows);
}

/* Regrouped additions would need more registers than there are. */
#if SMITH_X86_VECTORS
#define IN_ORDER(value) __asm__ volatile("" : "+v"(value))
#else
#define IN_ORDER(value) (void)0
#endif

/* totals += `factor` times the products of some words, which are added up in int16. */
SMITH_INLINE void add_words(int vectors, int count, const int32_t *left,
                            vec_int right[][TILE_VECTORS], vec_int factor, vec_int *totals) {
    vec_int sums[TILE_VECTORS];
    SMITH_UNROLL for (int k = 0; k < count; k++)
        SMITH_UNROLL for (int v = 0; v < vectors; v++) {
            const vec_int products = vec_dot_halves(left[k] + (vec_int){0}, right[k][v]);
            sums[v] = k ? vec_add_halves(sums[v], products) : products;
            IN_ORDER(sums[v]);
        }
    SMITH_UNROLL for (int v = 0; v < vectors; v++) totals[v] += vec_widen_halves(sums[v], factor);
}

typedef enum { AT_ONCE, BY_WORDS, BY_NIBBLES } way;

/* The weights of one run stay in registers, and the rows go by. */
SMITH_INLINE void multiply_run(way way, int vectors, row_set rows, const int32_t *words,
                               const float *panel, int32_t *sums) {
    vec_int right[RUN][TILE_VECTORS];
    SMITH_UNROLL for (int k = 0; k < RUN; k++)
        SMITH_UNROLL for (int v = 0; v < vectors; v++)
            right[k][v] = load_words(panel + k * PANEL + v * LANES);
    const vec_int ones = 0x10001 + (vec_int){0};
    for (; rows; rows &= rows - 1) {
        uint64_t offset;
        __asm__("tzcnt %1, %0\n\timul %2, %0, %0" : "=r"(offset) : "r"(rows), "i"(4 * WORDS_STRIDE) : "cc");
        const int32_t *left = (const int32_t *)((const char *)words + offset);
        int32_t *out = sums + offset;
        vec_int totals[TILE_VECTORS];
        SMITH_UNROLL for (int v = 0; v < vectors; v++) totals[v] = load_words(out + v * LANES);
        if (way == AT_ONCE) {
            add_words(vectors, RUN, left, right, ones, totals);
        } else if (way == BY_WORDS) {
            SMITH_UNROLL for (int k = 0; k < RUN; k++)
                add_words(vectors, 1, left + k, right + k, ones, totals);
        } else {
            const one_run whole = *(const one_run *)left;
            one_run nibbles[] = {whole & 0x0f0f0f0f, whole >> 4 & 0x0f0f0f0f};
            __asm__("" : "+m"(nibbles)); /* A word spreads from memory for free. */
            add_words(vectors, RUN, (const int32_t *)&nibbles[0], right, ones, totals);
            add_words(vectors, RUN, (const int32_t *)&nibbles[1], right, ones << 4, totals);
        }
        SMITH_UNROLL for (int v = 0; v < vectors; v++) store_words(out + v * LANES, totals[v]);
    }
}

static __attribute__((noinline)) void multiply_with_care(bool safe_pairs, row_set rows,
                                                         const int32_t *words, const float *panel,
                                                         int32_t *sums) {
    if (safe_pairs) multiply_run(BY_WORDS, TILE_VECTORS, rows, words, panel, sums);
    else multiply_run(BY_NIBBLES, TILE_VECTORS, rows, words, panel, sums);
}

SMITH_INLINE void multiply_panel(int vectors, const pass *work, bool safe_pairs, const float *panel,
                                 const uint8_t *limits, uintptr_t next, int32_t *sums) {
    const int64_t runs = work->runs;
    row_set risky[PASS_RUNS];
    for (int64_t run = 0; run < runs; run++)
        risky[run] = rows_above(work->energies[run], limits[run]) & work->nonzero[run];
    for (int64_t run = 0; run < runs; run++, panel += RUN * PANEL, next += 4 * RUN * PANEL) {
        const int32_t *words = work->words[0] + run * RUN;
        SMITH_UNROLL for (int at = 0; at < 4 * RUN * PANEL; at += 64)
            __builtin_prefetch((const void *)(next + at), 0, 2);
        multiply_run(AT_ONCE, vectors, work->nonzero[run] ^ risky[run], words, panel, sums);
        if (risky[run]) multiply_with_care(safe_pairs, risky[run], words, panel, sums);
    }
}

static __attribute__((noinline)) void multiply(const smith_integer_call *call, smith_cell cell, const pass *work,
                     int64_t first_run, int64_t runs, int32_t *sums) {
    const int64_t first = (cell.matrix * size_ceil(call->columns, PANEL) + cell.column / PANEL) * runs;
    int64_t run = first + first_run;
    for (int64_t left = cell.columns; left > 0; left -= PANEL, run += runs, sums += PANEL) {
        const float *panel = (const float *)call->weights + run * RUN * PANEL;
        const int64_t next_run = left > PANEL ? run + runs : first + first_run + work->runs;
        const uintptr_t next = (uintptr_t)call->weights + (uintptr_t)next_run * 4 * RUN * PANEL;
        if (left > PANEL / 2)
            multiply_panel(TILE_VECTORS, work, call->safe_pairs, panel, call->limits + run, next, sums);
        else
            multiply_panel(TILE_VECTORS / 2, work, call->safe_pairs, panel, call->limits + run, next, sums);
    }
}

typedef struct {
    const smith_integer_call *call;
    int64_t rows, words, row_blocks, column_blocks;
} bounded_job;

static smith_cell cell_of(const bounded_job *job, int64_t task) {
    const int64_t across = task % job->column_blocks, rest = task / job->column_blocks;
    const int64_t down = rest % job->row_blocks, panels = size_ceil(job->call->columns, PANEL);
    const int64_t row = job->rows * down / job->row_blocks;
    const int64_t column = panels * across / job->column_blocks * PANEL;
    const int64_t end = size_min(panels * (across + 1) / job->column_blocks * PANEL, job->call->columns);
    return (smith_cell){rest / job->row_blocks, row, job->rows * (down + 1) / job->row_blocks - row,
                        column, end - column};
}

static void convolve_cell(const void *shared, int64_t task, int thread) {
    const bounded_job *job = shared;
    const smith_integer_call *call = job->call;
    const smith_cell cell = cell_of(job, task);
    _Alignas(64) int32_t sums[MOST_ROWS * STRIDE];
    pass work;
    (void)thread;
    __builtin_memset(work.energies, 0, sizeof work.energies);
    __builtin_memset(work.words[cell.rows - cell.rows % 4], 0, cell.rows % 4 ? 4 * sizeof *work.words : 0);
    for (int64_t row = 0; row < cell.rows; row++)
        __builtin_memset(sums + row * STRIDE, 0, (size_t)size_ceil(cell.columns, PANEL) * 4 * PANEL);
    for (int64_t start = 0; start < job->words; start += PASS_WORDS) {
        gather(call, cell, start, size_min(start + PASS_WORDS, job->words), &work);
        measure(&work, cell.rows);
        multiply(call, cell, &work, start / RUN, size_ceil(job->words, RUN), sums);
    }
    const int64_t first = cell.matrix * call->columns + cell.column;
    call->epilogue.rest(call->epilogue.values, cell.row, cell.row + cell.rows, first,
                        first + cell.columns, sums, STRIDE);
}

void smith_bounded_conv(smith_context *context, const smith_integer_call *call) {
    const int64_t rows = call->window.images * smith_volume(call->window.output);
    const int64_t words = smith_volume(call->window.kernel) * call->depth;
    if (!rows || !call->columns) return;
    const double cycles = (double)call->groups * (rows + 4) * (words + 8) * call->columns / LANES;
    const int threads = smith_threads_for(context, cycles);
    /* Each block of columns gathers and measures its inputs again, so rows are cut first. */
    bounded_job job = {call, rows, words, size_ceil(rows, MOST_ROWS), size_ceil(call->columns, MOST_COLUMNS)};
    if (job.row_blocks >= threads)
        job.row_blocks = size_ceil(job.row_blocks, threads) * threads;
    else if (call->groups < threads)
        job.column_blocks = size_min(size_ceil(job.column_blocks, threads) * threads,
                                     size_ceil(call->columns, PANEL));
    const int64_t count = call->groups * job.row_blocks * job.column_blocks;
    if (threads > 1) smith_parallel(context, convolve_cell, &job, count);
    else for (int64_t task = 0; task < count; task++) convolve_cell(&job, task, 0);
}
#endif
