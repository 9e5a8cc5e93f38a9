#include "qu8_gemm_maddubs.h"

#include "integer_tile.h"
#include "qx8_gemm.h"

#if !SMITH_MADDUBS
static void use_dot_products(smith_context *context, smith_gemm_call *call) {
    (void)context;
    call->kernel = &smith_qx8_gemm;
}

const smith_microkernel smith_qu8_gemm_maddubs = {.prepare = use_dot_products};
#else

enum {
    RUN = RUN_WORDS,
    MOST_ROWS = 64, /* A set of rows is the bits of an integer. */
    /* A stretch is as deep as the level 1 cache allows: with few rows, weights must stream. */
    STRETCH_SIZE = 16 * (MOST_ROWS + 4),
    MOST_RUNS = 128,
    MEASURED_ROWS = 16, /* At a time. */
    MOST_COLUMNS = 256,
    STRIDE = MOST_COLUMNS + STAGE_MARGIN,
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
    _Alignas(64) one_run words[STRETCH_SIZE + MEASURED_ROWS]; /* [run, row] */
    /* The greater sum of squares of a run's two halves, over 2048 and rounded up. */
    uint8_t energies[MOST_RUNS][MOST_ROWS];
    row_set nonzero[MOST_RUNS];
    int64_t runs, stride;
} stretch;

/* Copies up to `count` words of each row, from `skip` to `at`, and returns how many. */
SMITH_INLINE int64_t copy_words(const float *const *table, int64_t rows, int64_t skip,
                                int64_t count, int64_t at, stretch *work) {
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

/* Words `start` to `end` of the inner axis. Where the pass begins within a run, or ends so, the
 * rest of that run is zeros. */
static void gather(const smith_pass *pass, int64_t start, int64_t end, stretch *work) {
    const smith_block *block = &pass->block;
    if (start < pass->start) __builtin_memset(work->words, 0, (size_t)block->rows * sizeof(one_run));
    for (int64_t at = size_max(start, pass->start); at < end;) {
        const int64_t tap = (at - pass->start) / block->depth;
        const int64_t first = pass->start + tap * block->depth;
        const int64_t last = size_min(first + block->depth, end);
        while (at < last)
            at += copy_words(block->table + tap * block->rows, block->rows,
                             block->offset + at - first, last - at, at - start, work);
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

static void measure(stretch *work, int64_t rows) {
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

SMITH_INLINE void multiply_panel(int vectors, const stretch *work, bool safe_pairs, const float *panel,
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

static __attribute__((noinline)) void multiply_stretch(const smith_pass *pass, const stretch *work,
                                                       int64_t first_run) {
    const smith_gemm_call *call = pass->call;
    const smith_qu8_gemm_maddubs_parameters *parameters = call->parameters;
    const int64_t first_panel = pass->group * size_ceil(call->columns, PANEL) + pass->column / PANEL;
    const int64_t runs = size_ceil(pass->length, RUN), first = first_panel * runs + first_run;
    const bool safe_pairs = parameters->safe_pairs;
    int32_t *sums = (int32_t *)pass->block.out;
    int64_t run = first;
    for (int64_t left = pass->block.columns; left > 0; left -= PANEL, run += runs, sums += PANEL) {
        const float *panel = (const float *)call->weights + run * RUN * PANEL;
        const uint8_t *limits = parameters->limits + run;
        const int64_t next_run = left > PANEL ? run + runs : first + work->runs;
        const uintptr_t next = (uintptr_t)call->weights + (uintptr_t)next_run * 4 * RUN * PANEL;
        if (left > PANEL / 2)
            multiply_panel(TILE_VECTORS, work, safe_pairs, panel, limits, next, sums);
        else
            multiply_panel(TILE_VECTORS / 2, work, safe_pairs, panel, limits, next, sums);
    }
}

static void multiply(const smith_pass *pass) {
    const smith_block *block = &pass->block;
    const int64_t end = pass->start + block->taps * block->depth;
    const size_t row_bytes = (size_t)smith_round_up(block->columns, PANEL) * sizeof(int32_t);
    stretch work;
    work.stride = (size_ceil(block->rows, 4) | 1) * 4;
    const int64_t words = size_min(STRETCH_SIZE / work.stride / 4 * 4, MOST_RUNS) * RUN;
    for (int64_t row = 0; pass->start == 0 && row < block->rows; row++)
        __builtin_memset(block->out + row * STRIDE, 0, row_bytes);
    for (int64_t start = pass->start / RUN * RUN; start < end; start += words) {
        gather(pass, start, size_min(start + words, end), &work);
        measure(&work, block->rows);
        multiply_stretch(pass, &work, start / RUN);
    }
}

static void adjust(const smith_gemm_call *call, smith_blocking *blocking) {
    blocking->most_rows = MOST_ROWS;
    blocking->most_columns = MOST_COLUMNS; /* So the stage has the stride that is compiled in. */
    blocking->row_unit = 1;
    blocking->cost = 2 * (call->rows + 4.0) / (call->rows + 1.0);
    blocking->copies_rows = true;
}

const smith_microkernel smith_qu8_gemm_maddubs = {.adjust = adjust, .multiply = multiply};
#endif
