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
    /* A pass is as deep as the level 1 cache allows: with few rows, weights must stream. */
    PASS_SIZE = 16 * (MOST_ROWS + 4),
    MOST_RUNS = 128,
    MEASURED_ROWS = 16, /* At a time. */
    MOST_COLUMNS = 256,
    STRIDE = MOST_COLUMNS + 16, /* An odd number of cache lines, to spread over the sets. */
};

typedef uint64_t row_set;
typedef char bytes __attribute__((vector_size(32), may_alias));
typedef uint8_t unsigned_bytes __attribute__((vector_size(32), may_alias));
typedef uint16_t unsigned_shorts __attribute__((vector_size(32)));
typedef int32_t ints __attribute__((vector_size(32)));
typedef float floats __attribute__((vector_size(32)));
typedef uint32_t one_run __attribute__((vector_size(4 * RUN), may_alias));

/* The inputs of some rows, for a stretch of the inner axis. */
typedef struct {
    _Alignas(64) one_run words[PASS_SIZE + MEASURED_ROWS]; /* [run, row] */
    /* The greater sum of squares of a run's two halves, over 2048 and rounded up. */
    uint8_t energies[MOST_RUNS][MOST_ROWS];
    row_set nonzero[MOST_RUNS];
    int64_t runs, stride;
} pass;

/* Copies up to `count` words of each row, from `skip` to `at`, and returns how many. */
SMITH_INLINE int64_t copy_words(const float *const *table, int64_t rows, int64_t skip,
                                int64_t count, int64_t at, pass *work) {
    const int64_t runs = at % RUN ? 0 : count >= 4 * RUN ? 4 : count >= RUN;
    const int64_t stride = work->stride;
    one_run *to = work->words + at / RUN * stride;
#define EACH_ROW for (int64_t row = 0; row < rows; row++)
    if (runs == 4) {
        EACH_ROW {
            const float *from = table[row] + skip;
            SMITH_UNROLL for (int run = 0; run < 4; run++)
                __builtin_memcpy(to + run * stride + row, from + run * RUN, 4 * RUN);
        }
    } else if (runs == 1) {
        EACH_ROW __builtin_memcpy(to + row, table[row] + skip, 4 * RUN);
    } else {
        if (at % RUN == 0) __builtin_memset(to, 0, (size_t)rows * sizeof *to);
        EACH_ROW __builtin_memcpy((uint32_t *)(to + row) + at % RUN, table[row] + skip, 4);
    }
#undef EACH_ROW
    return runs ? runs * RUN : 1;
}

/* Words `start` to `end` of the cell's rows, counted through all taps. */
static void gather(const smith_integer_call *call, smith_cell cell, int64_t start, int64_t end,
                   pass *work) {
    const float *input = (const float *)call->input + cell.matrix * call->depth, *table[MOST_ROWS];
    for (int64_t at = start, tap = start / call->depth; at < end; tap++) {
        const int64_t first = tap * call->depth, last = size_min(first + call->depth, end);
        smith_point_at_pixels(&call->window, input, call->padding, cell.row, cell.rows, tap, 1,
                              table);
        while (at < last)
            at += copy_words(table, cell.rows, at - first, last - at, at - start, work);
    }
    work->runs = size_ceil(end - start, RUN);
}

/* No less than an eighth of each two neighbours' squares. Four of these add up within 16 bits. */
SMITH_INLINE ints squares(const one_run *words) {
    const bytes values = *(const bytes *)words;
    const bytes eighths = ((bytes)((unsigned_shorts)values >> 3) & 31) + 1;
    return (ints)__builtin_ia32_pmaddubsw256(values, eighths);
}

SMITH_INLINE ints add_neighbours(ints a, ints b) {
    return (ints)__builtin_ia32_shufps256((floats)a, (floats)b, 0x88) +
           (ints)__builtin_ia32_shufps256((floats)a, (floats)b, 0xdd);
}

/* The energies of eight rows: the even ones in the low half, the odd ones in the high half. */
SMITH_INLINE ints energies_of_eight(const one_run *words) {
    const ints upper = add_neighbours(squares(words), squares(words + 2));
    const ints lower = add_neighbours(squares(words + 4), squares(words + 6));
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
    for (int64_t run = 0; run < work->runs; run++)
        for (int64_t row = 0; row < rows; row += MEASURED_ROWS) {
            const one_run *words = work->words + run * work->stride + row;
            const ints upper = energies_of_eight(words), lower = energies_of_eight(words + 8);
            const ints both = (ints)__builtin_ia32_packusdw256(upper, lower);
            const one_run *halves = (const one_run *)&both;
            *(one_run *)(work->energies[run] + row) = halves[0] | halves[1] << 8;
        }
    for (int64_t run = 0; run < work->runs; run++)
        work->nonzero[run] = rows_above(work->energies[run], 0) & ~(row_set)0 >> (MOST_ROWS - rows);
}

#define EACH_VECTOR SMITH_UNROLL for (int v = 0; v < vectors; v++)
/* Keeps the order as written: regrouped additions need more registers than there are. */
#if SMITH_X86_VECTORS
#define IN_ORDER(value) __asm__ volatile("" : "+v"(value))
#else
#define IN_ORDER(value) (void)0
#endif

SMITH_INLINE void load_run(int vectors, const float *panel, vec_int right[RUN][TILE_VECTORS]) {
    SMITH_UNROLL for (int k = 0; k < RUN; k++)
        EACH_VECTOR right[k][v] = load_words(panel + k * PANEL + v * LANES);
}

/* Multiplies one row into `pending`, while adding the row before from there to `out`. That way no
 * instruction waits for the one before it. */
SMITH_INLINE void multiply_row(int vectors, const one_run *words, vec_int right[RUN][TILE_VECTORS],
                               vec_int pending[TILE_VECTORS], int32_t *out) {
    const int32_t *left = (const int32_t *)words;
    vec_int halves[TILE_VECTORS], products[TILE_VECTORS], next = splat_word(left);
    SMITH_UNROLL for (int k = 0; k < RUN; k++) {
        const vec_int word = next;
        if (k + 1 < RUN) { next = splat_word(left + k + 1); IN_ORDER(next); }
        EACH_VECTOR { products[v] = vec_dot_halves(word, right[k][v]); IN_ORDER(products[v]); }
        if (k == 2) EACH_VECTOR { pending[v] += load_words(out + v * LANES); IN_ORDER(pending[v]); }
        if (k == 3) EACH_VECTOR store_words(out + v * LANES, pending[v]);
        EACH_VECTOR {
            halves[v] = k ? vec_add_halves(halves[v], products[v]) : products[v];
            IN_ORDER(halves[v]);
        }
    }
    EACH_VECTOR pending[v] = vec_widen_halves(halves[v], 1);
}

/* The weights of one run stay in registers while the rows go by. */
SMITH_INLINE void multiply_run(int vectors, row_set rows, const one_run *words, const float *panel,
                               int32_t *sums) {
    vec_int right[RUN][TILE_VECTORS], pending[TILE_VECTORS] = {{0}};
    int32_t *out = sums - STRIDE;
    load_run(vectors, panel, right);
    /* Up to the first gap, which often never comes, there are no bits to look for. */
    const row_set rest = rows & (rows + 1);
    const one_run *left = words, *end = words + __builtin_popcountll(rows ^ rest);
    _Pragma("GCC unroll 2")
    for (; left < end; left++, out += STRIDE) multiply_row(vectors, left, right, pending, out);
    for (rows = rest; rows; rows &= rows - 1) {
        uint64_t twice, offset; /* Compilers spend several instructions more. */
        __asm__("tzcnt %2, %0\n\timul %3, %0, %1\n\tadd %0, %0"
                : "=r"(twice), "=r"(offset)
                : "r"(rows), "i"(STRIDE)
                : "cc");
        left = (const one_run *)((const uint64_t *)words + twice);
        multiply_row(vectors, left, right, pending, out);
        out = sums + offset;
    }
    EACH_VECTOR store_words(out + v * LANES, load_words(out + v * LANES) + pending[v]);
}

/* totals += `factor` times the products of some words, which are added up in int16. */
SMITH_INLINE void add_words(int count, const void *words, vec_int right[][TILE_VECTORS], int factor,
                            vec_int totals[TILE_VECTORS]) {
    const int vectors = TILE_VECTORS;
    vec_int halves[TILE_VECTORS];
    SMITH_UNROLL for (int k = 0; k < count; k++) EACH_VECTOR {
        const vec_int word = splat_word((const int32_t *)words + k);
        const vec_int products = vec_dot_halves(word, right[k][v]);
        halves[v] = k ? vec_add_halves(halves[v], products) : products;
        IN_ORDER(halves[v]);
    }
    EACH_VECTOR totals[v] += vec_widen_halves(halves[v], factor);
}

/* For any input: a word at a time if the weights allow it, or else a nibble at a time. */
static __attribute__((noinline)) void multiply_with_care(bool safe_pairs, row_set rows,
                                                         const one_run *words, const float *panel,
                                                         int32_t *sums) {
    const int vectors = TILE_VECTORS;
    vec_int right[RUN][TILE_VECTORS], totals[TILE_VECTORS];
    load_run(vectors, panel, right);
    for (; rows; rows &= rows - 1) {
        const int64_t row = __builtin_ctzll(rows);
        int32_t *out = sums + row * STRIDE;
        EACH_VECTOR totals[v] = load_words(out + v * LANES);
        if (safe_pairs) {
            SMITH_UNROLL for (int k = 0; k < RUN; k++)
                add_words(1, (const int32_t *)(words + row) + k, right + k, 1, totals);
        } else {
            one_run nibbles[2]; /* gcc 9 takes no vectors that may alias in an initialiser. */
            nibbles[0] = words[row] & 0x0f0f0f0f, nibbles[1] = words[row] >> 4 & 0x0f0f0f0f;
            __asm__("" : "+m"(nibbles)); /* A word spreads from memory for free. */
            add_words(RUN, &nibbles[0], right, 1, totals);
            add_words(RUN, &nibbles[1], right, 16, totals);
        }
        EACH_VECTOR store_words(out + v * LANES, totals[v]);
    }
}

SMITH_INLINE void multiply_panel(int vectors, const pass *work, bool safe_pairs, const float *panel,
                                 const uint8_t *limits, uintptr_t next, int32_t *sums) {
    const int64_t runs = work->runs;
    row_set risky[MOST_RUNS];
    for (int64_t run = 0; run < runs; run++)
        risky[run] = rows_above(work->energies[run], limits[run]) & work->nonzero[run];
    for (int64_t run = 0; run < runs; run++, panel += RUN * PANEL, next += 4 * RUN * PANEL) {
        const one_run *words = work->words + run * work->stride;
        SMITH_UNROLL for (int at = 0; at < 4 * RUN * PANEL; at += 64)
            __builtin_prefetch((const void *)(next + at), 0, 2);
        multiply_run(vectors, work->nonzero[run] ^ risky[run], words, panel, sums);
        if (risky[run]) multiply_with_care(safe_pairs, risky[run], words, panel, sums);
    }
}

/* One pass of one cell. A panel has `runs` in all. */
static __attribute__((noinline)) void multiply(const smith_integer_call *call, smith_cell cell,
                                               const pass *work, int64_t first_run, int64_t runs,
                                               int32_t *sums) {
    const int64_t first_panel = cell.matrix * size_ceil(call->columns, PANEL) + cell.column / PANEL;
    const int64_t first = first_panel * runs + first_run;
    const bool safe_pairs = call->safe_pairs;
    int64_t run = first;
    for (int64_t left = cell.columns; left > 0; left -= PANEL, run += runs, sums += PANEL) {
        const float *panel = (const float *)call->weights + run * RUN * PANEL;
        const uint8_t *limits = call->limits + run;
        const int64_t next_run = left > PANEL ? run + runs : first + work->runs;
        const uintptr_t next = (uintptr_t)call->weights + (uintptr_t)next_run * 4 * RUN * PANEL;
        if (left > PANEL / 2)
            multiply_panel(TILE_VECTORS, work, safe_pairs, panel, limits, next, sums);
        else
            multiply_panel(TILE_VECTORS / 2, work, safe_pairs, panel, limits, next, sums);
    }
}

typedef struct {
    const smith_integer_call *call;
    int64_t rows, words, panels, row_blocks, column_blocks;
} bounded_job;

static smith_cell cell_of(const bounded_job *job, int64_t task) {
    const int64_t across = task % job->column_blocks, rest = task / job->column_blocks;
    const int64_t down = rest % job->row_blocks, row = job->rows * down / job->row_blocks;
    const int64_t column = job->panels * across / job->column_blocks * PANEL;
    const int64_t end = job->panels * (across + 1) / job->column_blocks * PANEL;
    return (smith_cell){rest / job->row_blocks, row, job->rows * (down + 1) / job->row_blocks - row,
                        column, size_min(end, job->call->columns) - column};
}

static void convolve_cell(const void *shared, int64_t task, int thread) {
    const bounded_job *job = shared;
    const smith_integer_call *call = job->call;
    const smith_cell cell = cell_of(job, task);
    _Alignas(64) int32_t stage[(1 + MOST_ROWS) * STRIDE];
    int32_t *sums = stage + STRIDE; /* A spare row takes what is pending before the first. */
    pass work;
    (void)thread;
    work.stride = (size_ceil(cell.rows, 4) | 1) * 4;
    const int64_t pass_words = size_min(PASS_SIZE / work.stride / 4 * 4, MOST_RUNS) * RUN;
    const size_t row_bytes = (size_t)size_ceil(cell.columns, PANEL) * PANEL * sizeof *sums;
    for (int64_t row = 0; row < cell.rows; row++)
        __builtin_memset(sums + row * STRIDE, 0, row_bytes);
    for (int64_t start = 0; start < job->words; start += pass_words) {
        gather(call, cell, start, size_min(start + pass_words, job->words), &work);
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
    if (!rows || !call->groups || !call->columns) return;
    const double cycles = (double)call->groups * (rows + 4) * (words + 8) * call->columns / LANES;
    const int threads = smith_threads_for(context, cycles);
    const int64_t panels = size_ceil(call->columns, PANEL);
    bounded_job job = {call, rows, words, panels, size_ceil(rows, MOST_ROWS),
                       size_ceil(call->columns, MOST_COLUMNS)};
    if (job.row_blocks >= threads)
        job.row_blocks = size_min(size_ceil(job.row_blocks, threads) * threads, rows);
    if (threads > 1) {
        /* Each block of columns gathers and measures its inputs again, so they stay wide. But a
         * thread that falls behind should have something to give away. */
        const int64_t strips = call->groups * job.row_blocks;
        const int64_t wanted = size_min(size_ceil(4 * threads, strips), call->columns / 64);
        job.column_blocks = size_max(job.column_blocks, wanted);
        if (strips < threads) job.column_blocks = size_ceil(job.column_blocks, threads) * threads;
        job.column_blocks = size_min(job.column_blocks, panels);
    }
    const int64_t count = call->groups * job.row_blocks * job.column_blocks;
    if (threads > 1) smith_parallel(context, convolve_cell, &job, count);
    else for (int64_t task = 0; task < count; task++) convolve_cell(&job, task, 0);
}
#endif
