/* The register tile that every product, convolution and attention is made of.
 *
 * The left matrix is read where it lies, through a pointer for each row. The right one is packed
 * in panels: PANEL columns wide, row after row, the last panel filled up with zeros. */
#ifndef SMITH_TILE_H
#define SMITH_TILE_H

#include "epilogue.h"
#include "vector.h"

/* TILE_STEPS go along the inner axis between prefetches. A WebAssembly engine keeps registers for
 * itself, has no fused multiply-add, and moves all of a loop's loads to its top: with more rows or
 * steps it spills the sums. */
#ifdef __wasm__
enum { TILE_ROWS = 4, TILE_STEPS = 1 };
#define SMITH_TILE_HEIGHTS(make, v) make(1, v) make(2, v) make(3, v) make(4, v)
#else
enum { TILE_ROWS = 6, TILE_STEPS = 4 };
#define SMITH_TILE_HEIGHTS(make, v) make(1, v) make(2, v) make(3, v) make(4, v) make(5, v) make(6, v)
#endif

enum {
    TILE_VECTORS = SMITH_TILE_VECTORS,
    PANEL = TILE_VECTORS * LANES,
    ROW_VECTORS = 8, /* Across a product of one row. */
    ROW_PANELS = ROW_VECTORS / TILE_VECTORS,
    CACHE_LINE = 64,
    LONG_TILE = 192,
    /* Row pointers that a caller keeps on its stack. */
    TABLE_SIZE = 2304,
};

/* Keeps a tile's loop to one index and one pointer. Left to itself, clang gives WebAssembly a
 * pointer for each row, and then an addition for each load too. */
#ifdef __wasm__
#define SMITH_KEEP_COUNTERS(k, panel) __asm__("" : "+r"(k), "+r"(panel))
#else
#define SMITH_KEEP_COUNTERS(k, panel) (void)0
#endif

/* Two half-height tiles keep the multipliers busier than a full one and a sliver. */
SMITH_INLINE int smith_tile_rows(int64_t left) {
    return left >= 2 * TILE_ROWS ? TILE_ROWS : (int)(left > TILE_ROWS ? (left + 1) / 2 : left);
}

/* sums += column `k` of the left rows, times one row of a panel. */
SMITH_INLINE void smith_tile_step(int rows, int vectors, vec sums[TILE_ROWS][TILE_VECTORS],
                                  const float *const left[TILE_ROWS], int64_t k,
                                  const float *panel) {
    vec right[TILE_VECTORS];
    SMITH_UNROLL for (int v = 0; v < vectors; v++) right[v] = vec_load(panel + v * LANES);
    SMITH_UNROLL for (int r = 0; r < rows; r++) {
        const vec factor = vec_splat(left[r][k]);
        SMITH_UNROLL for (int v = 0; v < vectors; v++)
            sums[r][v] = vec_accumulate(sums[r][v], factor, right[v]);
    }
}

/* Calls `make(rows, vectors)` for every shape of tile. */
#if SMITH_TILE_VECTORS == 2
#define SMITH_TILE_SHAPES(make) SMITH_TILE_HEIGHTS(make, 1) SMITH_TILE_HEIGHTS(make, 2)
#else
#define SMITH_TILE_SHAPES(make)                             \
    SMITH_TILE_HEIGHTS(make, 1) SMITH_TILE_HEIGHTS(make, 2) \
    SMITH_TILE_HEIGHTS(make, 3) SMITH_TILE_HEIGHTS(make, 4)
#endif

/* A block of a product whose inner axis comes in `taps` runs of `depth` elements. */
typedef struct {
    const float *const *table; /* [taps][rows]: where each run starts. */
    int64_t offset;            /* Added to all of them. */
    const float *zeros;        /* If any: the run of padding, which a whole tile need not read. */
    int64_t rows, taps, depth, columns;
    const float *panels;
    int64_t panel_stride;
    const float *next_panel; /* What the caller will multiply by next, or NULL. */
    int64_t next_size;       /* The floats to prefetch there, if not as many as a panel has. */
    float *out;
    int64_t out_stride;
    smith_epilogue epilogue; /* Less its `rest`. */
} smith_block;

void smith_multiply_block(const smith_block *block);

/* The epilogue of one of the passes that share a long inner axis, each adding to the last. */
SMITH_INLINE smith_epilogue smith_pass_epilogue(smith_epilogue whole, const smith_block *block,
                                                bool first, bool last) {
    if (!first) whole = (smith_epilogue){NULL, block->out, block->out_stride, whole.clamps,
                                         whole.low, whole.high, NULL, NULL};
    whole.clamps &= last;
    return whole;
}

/* Weights come from main memory, so each tile fetches its share of the panel after this one. */
typedef struct {
    uintptr_t address, step;
} smith_lookahead;

SMITH_INLINE void smith_fetch_ahead(smith_lookahead *ahead) {
#ifndef __wasm__ /* It has no prefetch, and the empty loop would stay. */
    __builtin_prefetch((const void *)ahead->address, 0, 2);
    for (uintptr_t at = CACHE_LINE; __builtin_expect(at < ahead->step, 0); at += CACHE_LINE)
        __builtin_prefetch((const void *)(ahead->address + at), 0, 2);
#endif
    ahead->address += ahead->step;
}

SMITH_INLINE void smith_fetch_rows(int rows, int vectors, const float *matrix, int64_t row,
                                   int64_t stride, int64_t column) {
    SMITH_UNROLL for (int r = 0; r < rows; r++)
        SMITH_UNROLL for (int at = 0; at < vectors * LANES; at += CACHE_LINE / 4)
            __builtin_prefetch(matrix + (row + r) * stride + column + at);
}

/* Long tiles follow each other too slowly for the processor to foresee their results' lines. */
SMITH_INLINE void smith_fetch_results(int rows, int vectors, const smith_block *block, int64_t row,
                                      int64_t column) {
    const smith_epilogue *epilogue = &block->epilogue;
    smith_fetch_rows(rows, vectors, block->out, row, block->out_stride, column);
    if (epilogue->residual)
        smith_fetch_rows(rows, vectors, epilogue->residual, row, epilogue->residual_stride, column);
}

/* The sums start as the bias. */
SMITH_INLINE void smith_start_tile(int rows, int vectors, vec sums[TILE_ROWS][TILE_VECTORS],
                                   const smith_block *block, int64_t row, int64_t column) {
    const smith_epilogue *epilogue = &block->epilogue;
    SMITH_UNROLL for (int v = 0; v < vectors; v++) {
        const vec bias = epilogue->bias ? vec_load(epilogue->bias + column + v * LANES) : (vec){0};
        SMITH_UNROLL for (int r = 0; r < rows; r++) sums[r][v] = bias;
    }
    if (block->depth * block->taps >= LONG_TILE) smith_fetch_results(rows, vectors, block, row, column);
}

SMITH_INLINE void smith_store_tile(int rows, int vectors, vec sums[TILE_ROWS][TILE_VECTORS],
                                   const smith_block *block, int64_t row, int64_t column) {
    const smith_epilogue *epilogue = &block->epilogue;
    if (epilogue->residual) {
        const float *residual = epilogue->residual + row * epilogue->residual_stride + column;
        SMITH_UNROLL for (int r = 0; r < rows; r++)
            SMITH_UNROLL for (int v = 0; v < vectors; v++)
                sums[r][v] += vec_load(residual + r * epilogue->residual_stride + v * LANES);
    }
    if (epilogue->clamps) {
        const vec low = vec_splat(epilogue->low), high = vec_splat(epilogue->high);
        SMITH_UNROLL for (int r = 0; r < rows; r++)
            SMITH_UNROLL for (int v = 0; v < vectors; v++)
                sums[r][v] = vec_min(high, vec_max(low, sums[r][v]));
    }
    const int64_t stride = block->out_stride;
    float *out = block->out + row * stride + column;
    SMITH_UNROLL for (int r = 0; r < rows; r++)
        SMITH_UNROLL for (int v = 0; v < vectors; v++)
            vec_store(out + r * stride + v * LANES, sums[r][v]);
}

/* A function for each shape of tile. */
typedef void (*smith_tile)(const smith_block *block, int64_t row, int64_t column,
                           const float *panel, smith_lookahead ahead);
typedef smith_tile smith_tiles[TILE_VECTORS][TILE_ROWS];

/* Makes them from this file's `multiply_tile`, whose first arguments are the rows and vectors. */
#define SMITH_DEFINE_TILES(name)         \
    SMITH_TILE_SHAPES(SMITH_DEFINE_TILE) \
    static const smith_tiles name = {SMITH_TILE_SHAPES(SMITH_LIST_TILE)}
#define SMITH_DEFINE_TILE(rows, vectors)                                                       \
    static void tile_##rows##x##vectors(const smith_block *block, int64_t row, int64_t column, \
                                        const float *panel, smith_lookahead ahead) {           \
        multiply_tile(rows, vectors, block, row, column, panel, ahead);                        \
    }
#define SMITH_LIST_TILE(rows, vectors) [vectors - 1][rows - 1] = tile_##rows##x##vectors,

/* `smith_multiply_block` with another arithmetic. */
void smith_multiply_tiles(const smith_block *block, const smith_tiles tiles);

#endif
