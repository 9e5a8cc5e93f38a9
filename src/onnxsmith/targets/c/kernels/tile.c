#include "tile.h"

/* Weights come from main memory, so each tile fetches its share of the panel after this one. */
typedef struct {
    uintptr_t address, step;
} lookahead;

enum {
    LINE = 64,
    STEPS = LANES == 1 ? 1 : 4, /* Along the inner axis, between prefetches. */
    LONG_TILE = 192,
};

SMITH_INLINE int64_t count_fetches(const smith_block *block) {
    return block->taps * (block->depth / STEPS);
}

SMITH_INLINE void fetch_rows(int rows, int vectors, const float *matrix, int64_t row,
                             int64_t stride, int64_t column) {
    SMITH_UNROLL for (int r = 0; r < rows; r++)
        SMITH_UNROLL for (int at = 0; at < vectors * LANES; at += LINE / 4)
            __builtin_prefetch(matrix + (row + r) * stride + column + at);
}

SMITH_INLINE void multiply_tile(int rows, int vectors, const smith_block *block, int64_t row,
                                int64_t column, const float *panel, lookahead ahead) {
    const smith_epilogue *epilogue = &block->epilogue;
    vec sums[TILE_ROWS][TILE_VECTORS];
    SMITH_UNROLL for (int v = 0; v < vectors; v++) {
        const vec bias = epilogue->bias ? vec_load(epilogue->bias + column + v * LANES) : (vec){0};
        SMITH_UNROLL for (int r = 0; r < rows; r++) sums[r][v] = bias;
    }
    const int64_t end = block->offset + block->depth;
    /* Long tiles follow each other too slowly for the processor to foresee their results' lines. */
    if (block->depth * block->taps >= LONG_TILE) {
        fetch_rows(rows, vectors, block->out, row, block->out_stride, column);
        if (epilogue->residual)
            fetch_rows(rows, vectors, epilogue->residual, row, epilogue->residual_stride, column);
    }
    const float *const *table = block->table + row;
    for (int64_t taps = block->taps; taps; taps--, table += block->rows) {
        const float *left[TILE_ROWS];
        SMITH_UNROLL for (int r = 0; r < rows; r++) left[r] = table[r];
        int64_t k = block->offset;
        for (; k < end - (STEPS - 1); k += STEPS, panel += STEPS * PANEL) {
            __builtin_prefetch((const void *)ahead.address, 0, 2);
            for (uintptr_t at = LINE; __builtin_expect(at < ahead.step, 0); at += LINE)
                __builtin_prefetch((const void *)(ahead.address + at), 0, 2);
            ahead.address += ahead.step;
            SMITH_UNROLL for (int i = 0; i < STEPS; i++)
                smith_tile_step(rows, vectors, sums, left, k + i, panel + i * PANEL);
        }
        for (; k < end; k++, panel += PANEL) smith_tile_step(rows, vectors, sums, left, k, panel);
    }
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

typedef void (*tile_function)(const smith_block *, int64_t, int64_t, const float *, lookahead);

#define DEFINE(rows, vectors)                                                                  \
    static void tile_##rows##x##vectors(const smith_block *block, int64_t row, int64_t column, \
                                        const float *panel, lookahead ahead) {                 \
        multiply_tile(rows, vectors, block, row, column, panel, ahead);                        \
    }
SMITH_TILE_SHAPES(DEFINE)
#define LIST(rows, vectors) [vectors - 1][rows - 1] = tile_##rows##x##vectors,
static const tile_function tiles[TILE_VECTORS][TILE_ROWS] = {SMITH_TILE_SHAPES(LIST)};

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
static void multiply_ragged(const smith_block *block, int64_t column, const float *panel,
                            lookahead ahead) {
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

void smith_multiply_block(const smith_block *block) {
    const float *panel = block->panels;
    int64_t column = 0;
    for (; block->rows == 1 && column + ROW_PANELS * PANEL <= block->columns;
         column += ROW_PANELS * PANEL, panel += ROW_PANELS * block->panel_stride)
        multiply_row(block, column, panel);

    if (column == block->columns) return;
    const int64_t fetches = count_fetches(block);
    const int64_t floats = block->next_size ? block->next_size : block->taps * block->depth * PANEL;
    const uintptr_t step = size_ceil(floats * sizeof(float),
                                     size_max(fetches * size_ceil(block->rows, TILE_ROWS), 1));
    for (; column < block->columns; column += PANEL, panel += block->panel_stride) {
        const int64_t columns = size_min(PANEL, block->columns - column);
        const float *next = column + PANEL < block->columns ? panel + block->panel_stride
                                                            : block->next_panel;
        lookahead ahead = {(uintptr_t)(next ? next : panel), next ? step : 0};
        if (columns % LANES) {
            multiply_ragged(block, column, panel, ahead);
            return;
        }
        for (int64_t row = 0, rows; row < block->rows; row += rows) {
            rows = smith_tile_rows(block->rows - row);
            tiles[columns / LANES - 1][rows - 1](block, row, column, panel, ahead);
            ahead.address += ahead.step * (uintptr_t)fetches;
        }
    }
}

smith_grid smith_plan_grid(const smith_context *context, int64_t matrices, int64_t rows,
                           int64_t depth, int64_t columns, int64_t most_rows) {
    const int64_t row_tiles = size_ceil(rows, TILE_ROWS);
    const int64_t strips = size_ceil(columns, rows == 1 ? ROW_PANELS * PANEL : PANEL);
    /* Few rows wait for their weights, and take as long as several. */
    const double cycles = (double)matrices * (rows + 1) * (depth + 8) * columns / (2 * LANES);
    const int threads = smith_threads_for(context, cycles);
    const int64_t each = cycles > 2e6 * threads ? 12 : cycles > 1e5 * threads ? 4 : 1;
    const int64_t wanted = threads == 1 ? 1 : size_ceil(threads * each, matrices);

    int64_t row_blocks = size_ceil(row_tiles, size_max(most_rows / TILE_ROWS, 1));
    /* Each thread reads all of the operand that is not cut, so the larger one is. */
    if (rows >= columns && threads > 1) {
        row_blocks = size_max(row_blocks, size_min(wanted, row_tiles / 4));
        row_blocks = size_min(size_ceil(row_blocks, threads) * threads, row_tiles);
    }
    /* A block of the result should still be in the cache when its epilogue reads it. */
    const int64_t cached = size_ceil(size_ceil(rows, row_blocks) * columns, 32768);
    int64_t column_blocks = size_max(size_ceil(wanted, row_blocks), cached);
    if (row_blocks * matrices % threads) column_blocks = size_ceil(column_blocks, threads) * threads;
    return (smith_grid){rows, columns, row_blocks, size_min(column_blocks, strips), threads > 1};
}

static int64_t boundary(int64_t size, int64_t unit, int64_t index, int64_t blocks) {
    return index == 0 ? 0 : index == blocks ? size : size_ceil(size, unit) * index / blocks * unit;
}

smith_cell smith_grid_cell(const smith_grid *grid, int64_t task) {
    const int64_t unit = grid->rows == 1 ? ROW_PANELS * PANEL : PANEL;
    const int64_t across = task % grid->column_blocks, rest = task / grid->column_blocks;
    const int64_t down = rest % grid->row_blocks;
    const int64_t row = boundary(grid->rows, TILE_ROWS, down, grid->row_blocks);
    const int64_t column = boundary(grid->columns, unit, across, grid->column_blocks);
    return (smith_cell){
        rest / grid->row_blocks,
        row,
        boundary(grid->rows, TILE_ROWS, down + 1, grid->row_blocks) - row,
        column,
        boundary(grid->columns, unit, across + 1, grid->column_blocks) - column,
    };
}

void smith_run_grid(smith_context *context, const smith_grid *grid, int64_t matrices,
                    smith_task task, const void *job) {
    const int64_t count = matrices * grid->row_blocks * grid->column_blocks;
    if (grid->threaded) smith_parallel(context, task, job, count);
    else for (int64_t index = 0; index < count; index++) task(job, index, 0);
}
