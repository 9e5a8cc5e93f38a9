#include "tile.h"

SMITH_INLINE int64_t count_fetches(const smith_block *block) {
    return block->taps * (block->depth / TILE_STEPS);
}

/* With a wide dilation, most taps of most pixels are. */
SMITH_INLINE bool is_padding(int rows, const float *const *left, const float *zeros) {
    SMITH_UNROLL for (int r = 0; r < rows; r++)
        if (__builtin_expect(left[r] != zeros, 1)) return false;
    return true;
}

SMITH_INLINE void multiply_tile(int rows, int vectors, const smith_block *block, int64_t row,
                                int64_t column, const float *panel, smith_lookahead ahead) {
    vec sums[TILE_ROWS][TILE_VECTORS];
    smith_start_tile(rows, vectors, sums, block, row, column);
    const ptrdiff_t end = block->offset + block->depth;
    const float *const *table = block->table + row;
    for (int64_t taps = block->taps; taps; taps--, table += block->rows) {
        const float *left[TILE_ROWS];
        SMITH_UNROLL for (int r = 0; r < rows; r++) left[r] = table[r];
        if (is_padding(rows, left, block->zeros)) {
            panel += block->depth * PANEL;
            continue;
        }
        ptrdiff_t k = block->offset;
        for (; k < end - (TILE_STEPS - 1); k += TILE_STEPS, panel += TILE_STEPS * PANEL) {
            SMITH_KEEP_COUNTERS(k, panel);
            smith_fetch_ahead(&ahead);
            SMITH_UNROLL for (int i = 0; i < TILE_STEPS; i++)
                smith_tile_step(rows, vectors, sums, left, k + i, panel + i * PANEL);
        }
        for (; k < end; k++, panel += PANEL) smith_tile_step(rows, vectors, sums, left, k, panel);
    }
    smith_store_tile(rows, vectors, sums, block, row, column);
}

SMITH_DEFINE_TILES(float_tiles);

/* Fewer floats than a panel is wide, in pieces that may overlap. */
SMITH_INLINE void copy_short(float *to, const float *from, int64_t count) {
    SMITH_UNROLL for (int piece = PANEL / 2; piece; piece /= 2) {
        if (count < piece) continue;
        __builtin_memcpy(to, from, piece * sizeof *to);
        __builtin_memcpy(to + count - piece, from + count - piece, piece * sizeof *to);
        return;
    }
}

/* The last columns, where they fill no whole vector, go through a tile on the stack. */
static void multiply_ragged(const smith_block *block, const smith_tiles tiles, int64_t column,
                            const float *panel, smith_lookahead ahead) {
    const smith_epilogue whole = smith_epilogue_at(&block->epilogue, 0, column);
    const int64_t columns = block->columns - column;
    float bias[PANEL] = {0}, residual[TILE_ROWS * PANEL] = {0}, sums[TILE_ROWS * PANEL];
    float *out = block->out + column;
    smith_block part = *block;
    part.out = sums;
    part.out_stride = part.epilogue.residual_stride = PANEL;
    part.epilogue.residual = whole.residual ? residual : NULL;
    part.epilogue.bias = bias;
    if (whole.bias) copy_short(bias, whole.bias, columns);
    for (int64_t row = 0, rows; row < block->rows; row += rows, part.table += rows) {
        rows = smith_tile_rows(block->rows - row);
        for (int64_t r = 0, stride = whole.residual_stride; whole.residual && r < rows; r++)
            copy_short(residual + r * PANEL, whole.residual + (row + r) * stride, columns);
        tiles[size_ceil(columns, LANES) - 1][rows - 1](&part, 0, 0, panel, ahead);
        for (int64_t r = 0; r < rows; r++, out += block->out_stride)
            copy_short(out, sums + r * PANEL, columns);
        ahead.address += ahead.step * (uintptr_t)count_fetches(block);
    }
}

/* One row alone needs several panels at once to hide the latency of its additions. */
static void multiply_row(const smith_block *block, int64_t column, const float *panel) {
    const smith_epilogue *epilogue = &block->epilogue;
    const int64_t stride = block->panel_stride;
    vec sums[ROW_VECTORS] = {{0}};
    for (int64_t tap = 0; tap < block->taps; tap++) {
        const float *left = block->table[tap] + block->offset;
        for (int64_t k = 0; k < block->depth; k++, panel += PANEL) {
            const vec factor = vec_splat(left[k]);
            SMITH_UNROLL for (int v = 0; v < ROW_VECTORS; v++) {
                const float *right = panel + v / TILE_VECTORS * stride + v % TILE_VECTORS * LANES;
                sums[v] += factor * vec_load(right);
            }
        }
    }
    SMITH_UNROLL for (int v = 0; v < ROW_VECTORS; v++) {
        const int64_t at = column + v * LANES;
        vec sum = sums[v];
        if (epilogue->bias) sum += vec_load(epilogue->bias + at);
        if (epilogue->residual) sum += vec_load(epilogue->residual + at);
        if (epilogue->clamps)
            sum = vec_min(vec_splat(epilogue->high), vec_max(vec_splat(epilogue->low), sum));
        vec_store(block->out + at, sum);
    }
}

/* The columns from this one on. */
static void multiply_panels(const smith_block *block, const smith_tiles tiles, int64_t column) {
    const float *panel = block->panels + column / PANEL * block->panel_stride;
    const int64_t fetches = count_fetches(block);
    const int64_t floats = block->next_size ? block->next_size : block->taps * block->depth * PANEL;
    const uintptr_t step = size_ceil(floats * sizeof(float),
                                     size_max(fetches * size_ceil(block->rows, TILE_ROWS), 1));
    for (; column < block->columns; column += PANEL, panel += block->panel_stride) {
        const int64_t columns = size_min(PANEL, block->columns - column);
        const float *next = column + PANEL < block->columns ? panel + block->panel_stride
                                                            : block->next_panel;
        smith_lookahead ahead = {(uintptr_t)(next ? next : panel), next ? step : 0};
        if (columns % LANES) {
            multiply_ragged(block, tiles, column, panel, ahead);
            return;
        }
        for (int64_t row = 0, rows; row < block->rows; row += rows) {
            rows = smith_tile_rows(block->rows - row);
            tiles[columns / LANES - 1][rows - 1](block, row, column, panel, ahead);
            ahead.address += ahead.step * (uintptr_t)fetches;
        }
    }
}

void smith_multiply_tiles(const smith_block *block, const smith_tiles tiles) {
    multiply_panels(block, tiles, 0);
}

void smith_multiply_block(const smith_block *block) {
    const float *panel = block->panels;
    int64_t column = 0;
    for (; block->rows == 1 && column + ROW_PANELS * PANEL <= block->columns;
         column += ROW_PANELS * PANEL, panel += ROW_PANELS * block->panel_stride)
        multiply_row(block, column, panel);
    if (column < block->columns) multiply_panels(block, float_tiles, column);
}
