/* The register tile that every product, convolution and attention is made of.
 *
 * The left matrix is read where it lies, through a pointer for each row. The right one is packed
 * in panels: PANEL columns wide, row after row, the last panel filled up with zeros. */
#ifndef SMITH_TILE_H
#define SMITH_TILE_H

#include "epilogue.h"
#include "vector.h"

enum {
    TILE_ROWS = 6,
    TILE_VECTORS = SMITH_TILE_VECTORS,
    PANEL = TILE_VECTORS * LANES,
    ROW_VECTORS = 8, /* Across a product of one row. */
    ROW_PANELS = ROW_VECTORS / TILE_VECTORS,
    /* Row pointers that a caller keeps on its stack. */
    TABLE_SIZE = LANES == 1 ? 192 : 2304,
};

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
#define SMITH_TILE_HEIGHTS(make, v) make(1, v) make(2, v) make(3, v) make(4, v) make(5, v) make(6, v)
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

/* How a result is cut into tasks: blocks of whole tiles by blocks of whole panels. */
typedef struct {
    int64_t rows, columns, row_blocks, column_blocks;
    bool threaded;
} smith_grid;

typedef struct {
    int64_t matrix, row, rows, column, columns;
} smith_cell;

smith_grid smith_plan_grid(const smith_context *context, int64_t matrices, int64_t rows,
                           int64_t depth, int64_t columns, int64_t most_rows);
smith_cell smith_grid_cell(const smith_grid *grid, int64_t task);
void smith_run_grid(smith_context *context, const smith_grid *grid, int64_t matrices,
                    smith_task task, const void *job);

#endif
