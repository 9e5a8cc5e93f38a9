#include "product.h"

#include "tile.h"

enum {
    /* A pass over this much of the inner axis keeps a block of the left matrix near level 2. */
    PASS_DEPTH = 768,
    LEFT_BLOCK = 120000,
    LEFT_SHARE = 60000,
    MOST_ROWS = TABLE_SIZE < 300 ? TABLE_SIZE : 300,
};

typedef struct {
    const smith_product_call *call;
    smith_grid grid;
    int64_t pass_depth;
} product_job;

static void multiply_cell(const void *shared, int64_t task, int thread) {
    const product_job *job = shared;
    const smith_product_call *call = job->call;
    const smith_cell cell = smith_grid_cell(&job->grid, task);
    const int64_t row = cell.matrix * call->rows + cell.row, depth = call->depth;
    const int64_t panel = cell.matrix * size_ceil(call->columns, PANEL) + cell.column / PANEL;
    const float *panels = call->panels + panel * depth * PANEL;
    const float *left = call->left + cell.matrix * call->left_strides[0];
    const smith_epilogue epilogue = smith_epilogue_at(&call->epilogue, row, cell.column);
    const float *table[MOST_ROWS];
    smith_block block = {
        .table = table,
        .rows = cell.rows,
        .taps = 1,
        .columns = cell.columns,
        .panel_stride = depth * PANEL,
        .out = call->out + row * call->columns + cell.column,
        .out_stride = call->columns,
    };
    (void)thread;
    int64_t k = 0;
    do {
        block.depth = size_min(job->pass_depth, depth - k);
        const bool last = k + block.depth == depth;
        for (int64_t r = 0; r < cell.rows; r++)
            table[r] = left + (cell.row + r) * call->left_strides[1] + k;
        block.panels = panels + k * PANEL;
        block.next_panel = !last ? block.panels + block.depth * PANEL
                                 : panels + size_ceil(cell.columns, PANEL) * block.panel_stride;
        block.epilogue = smith_pass_epilogue(epilogue, &block, k == 0, last);
        smith_multiply_block(&block);
    } while ((k += block.depth) < depth);
    smith_finish_block(&call->epilogue, row, cell.rows, cell.column, cell.columns);
}

void smith_product(smith_context *context, const smith_product_call *call) {
    const int64_t depth = size_max(call->depth, 1);
    if (!call->matrices || !call->rows || !call->columns) return;
    const int64_t passes = call->rows * depth <= LEFT_BLOCK ? 1 : size_ceil(depth, PASS_DEPTH);
    product_job job = {.call = call, .pass_depth = size_ceil(depth, passes)};
    /* Weights are prefetched, so reading them again costs less than left rows that miss level 2. */
    const int64_t block = call->rows * depth <= LEFT_BLOCK ? LEFT_BLOCK : LEFT_SHARE;
    const int64_t most_rows = size_min(block / job.pass_depth, MOST_ROWS);
    job.grid = smith_plan_grid(context, call->matrices, call->rows, depth, call->columns, most_rows);
    smith_run_grid(context, &job.grid, call->matrices, multiply_cell, &job);
}
