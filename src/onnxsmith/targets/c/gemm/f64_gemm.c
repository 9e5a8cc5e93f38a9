#include "f64_gemm.h"

#include "microkernel.h"

enum { WIDTH = PANEL / 2 };

typedef double doubles __attribute__((vector_size(4 * SMITH_LANES), aligned(8), may_alias));

SMITH_INLINE void multiply_tile(int rows, const smith_block *block, int64_t row, int64_t column,
                                const double *panel) {
    doubles sums[TILE_ROWS][TILE_VECTORS];
    const double *left[TILE_ROWS];
    SMITH_UNROLL for (int r = 0; r < rows; r++) {
        left[r] = (const double *)block->table[row + r];
        SMITH_UNROLL for (int v = 0; v < TILE_VECTORS; v++) sums[r][v] = (doubles){0};
    }
    for (int64_t k = 0, depth = block->depth / 2; k < depth; k++, panel += WIDTH) {
        doubles right[TILE_VECTORS];
        SMITH_UNROLL for (int v = 0; v < TILE_VECTORS; v++) right[v] = ((const doubles *)panel)[v];
        SMITH_UNROLL for (int r = 0; r < rows; r++)
            SMITH_UNROLL for (int v = 0; v < TILE_VECTORS; v++) sums[r][v] += left[r][k] * right[v];
    }
    const int64_t words = block->columns - column;
    SMITH_UNROLL for (int r = 0; r < rows; r++) {
        doubles edge[TILE_VECTORS];
        float *const out = block->out + (row + r) * block->out_stride + column;
        SMITH_UNROLL for (int v = 0; v < TILE_VECTORS; v++)
            (words >= PANEL ? (doubles *)out : edge)[v] = sums[r][v];
        if (words < PANEL) __builtin_memcpy(out, edge, (size_t)words * sizeof *out);
    }
}

static void multiply(const smith_pass *pass) {
    const smith_block block = smith_block_with_panels(pass, pass->length / 2);
    const float *panel = block.panels;
    for (int64_t column = 0; column < block.columns; column += PANEL, panel += block.panel_stride) {
        int64_t row = 0;
        for (; row + TILE_ROWS <= block.rows; row += TILE_ROWS)
            multiply_tile(TILE_ROWS, &block, row, column, (const double *)panel);
        for (; row + 2 <= block.rows; row += 2) multiply_tile(2, &block, row, column, (const double *)panel);
        if (row < block.rows) multiply_tile(1, &block, row, column, (const double *)panel);
    }
}

static void adjust(const smith_gemm_call *call, smith_blocking *blocking) {
    blocking->pass_depth = size_max(call->depth, 1);
    blocking->cost = 0.5;
}

const smith_microkernel smith_f64_gemm = {.adjust = adjust, .multiply = multiply};
