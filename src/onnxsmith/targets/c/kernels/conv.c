#include "conv.h"

#include "tile.h"

enum {
    PASS_TAPS = TABLE_SIZE / (4 * TILE_ROWS),
    MOST_ROWS = 240,
    /* Narrow groups share a table of pointers, and cache lines, this many channels at a time. */
    BUNDLE_CHANNELS = 64,
    BUNDLE_ROWS = 60,
};

typedef struct {
    const smith_conv_call *call;
    smith_grid grid;
    int64_t taps, pass_taps, bundle;
} conv_job;

static void convolve_cell(const void *shared, int64_t task, int thread) {
    const conv_job *job = shared;
    const smith_conv_call *call = job->call;
    const smith_cell cell = smith_grid_cell(&job->grid, task);
    const int64_t first = cell.matrix * job->bundle;
    const int64_t end = size_min(first + job->bundle, call->groups);
    const float *table[TABLE_SIZE];
    smith_block block = {
        .table = table,
        .rows = cell.rows,
        .depth = call->depth,
        .columns = cell.columns,
        .panel_stride = job->taps * call->depth * PANEL,
        .out_stride = call->groups * call->columns,
    };
    (void)thread;
    for (int64_t tap = 0; tap < job->taps; tap += block.taps) {
        block.taps = size_min(job->pass_taps, job->taps - tap);
        const bool last = tap + block.taps == job->taps;
        smith_point_at_pixels(&call->window, call->input + first * call->depth, call->zeros,
                              cell.row, cell.rows, tap, block.taps, table);
        for (int64_t group = first; group < end; group++) {
            const int64_t column = group * call->columns + cell.column;
            const int64_t panel = group * size_ceil(call->columns, PANEL) + cell.column / PANEL;
            const float *panels = call->panels + panel * block.panel_stride;
            const smith_epilogue epilogue = smith_epilogue_at(&call->epilogue, cell.row, column);
            block.offset = (group - first) * call->depth;
            block.out = call->out + cell.row * block.out_stride + column;
            block.panels = panels + tap * call->depth * PANEL;
            block.next_panel = !last ? block.panels + block.taps * call->depth * PANEL
                                     : panels + size_ceil(cell.columns, PANEL) * block.panel_stride;
            block.epilogue = smith_pass_epilogue(epilogue, &block, tap == 0, last);
            smith_multiply_block(&block);
        }
    }
    smith_finish_block(&call->epilogue, cell.row, cell.rows, first * call->columns + cell.column,
                       (end - first - 1) * call->columns + cell.columns);
}

void smith_conv(smith_context *context, const smith_conv_call *call) {
    const int64_t rows = call->window.images * smith_volume(call->window.output);
    const int64_t taps = smith_volume(call->window.kernel);
    if (!rows || !call->columns) return;
    conv_job job = {.call = call, .taps = taps, .bundle = 1};
    job.pass_taps = size_ceil(taps, size_ceil(taps, PASS_TAPS));
    if (call->columns <= PANEL) /* Or a cell might have only some of a group's columns. */
        job.bundle = size_min(size_ceil(BUNDLE_CHANNELS, call->depth), call->groups);
    const int64_t bundles = size_ceil(call->groups, job.bundle);
    const int64_t most_rows = job.bundle > 1 ? BUNDLE_ROWS : MOST_ROWS;
    job.grid = smith_plan_grid(context, bundles, rows, job.bundle * taps * call->depth,
                               call->columns, size_min(most_rows, TABLE_SIZE / job.pass_taps));
    smith_run_grid(context, &job.grid, bundles, convolve_cell, &job);
}
