#include "conv.h"

#include "tile.h"

enum { PASS_TAPS = TABLE_SIZE / (4 * TILE_ROWS), MOST_ROWS = 240 };

typedef struct {
    const smith_conv_call *call;
    smith_grid grid;
    int64_t taps, pass_taps;
} conv_job;

static void point_at_pixels(const smith_conv_call *call, const smith_cell *cell, int64_t first_tap,
                            int64_t taps, const float **table) {
    const smith_window *window = &call->window;
    const float *input = call->input + cell->matrix * call->depth;
    const smith_pixel start = smith_pixel_at(window, cell->row);
    const int64_t *kernel = window->kernel, stride = window->strides[2];
    const int64_t channels = window->channels, width = window->input[2];
    for (int64_t tap = first_tap; tap < first_tap + taps; tap++) {
        const int64_t tap_x = tap % kernel[2], tap_line = tap / kernel[2];
        const int64_t tap_y = tap_line % kernel[1], tap_z = tap_line / kernel[1];
        smith_pixel pixel = start;
        for (int64_t left = cell->rows, run; left; left -= run, table += run) {
            run = size_min(left, window->output[2] - pixel.at[2]);
            const float *line = smith_line(window, input, &pixel, tap_z, tap_y);
            int64_t x = smith_source(window, &pixel, 2, tap_x), index = 0;
            for (; index < run && x < 0; index++, x += stride) table[index] = call->zeros;
            for (; line && index < run && x < width; index++, x += stride)
                table[index] = line + x * channels;
            for (; index < run; index++) table[index] = call->zeros;
            smith_advance(window, &pixel, run);
        }
    }
}

static void convolve_cell(const void *shared, int64_t task, int thread) {
    const conv_job *job = shared;
    const smith_conv_call *call = job->call;
    const smith_cell cell = smith_grid_cell(&job->grid, task);
    const int64_t column = cell.matrix * call->columns + cell.column;
    const int64_t panel = cell.matrix * size_ceil(call->columns, PANEL) + cell.column / PANEL;
    const smith_epilogue epilogue = smith_epilogue_at(&call->epilogue, cell.row, column);
    const float *table[TABLE_SIZE];
    smith_block block = {
        .table = table,
        .rows = cell.rows,
        .depth = call->depth,
        .columns = cell.columns,
        .panel_stride = job->taps * call->depth * PANEL,
        .out_stride = call->groups * call->columns,
    };
    const float *panels = call->panels + panel * block.panel_stride;
    block.out = call->out + cell.row * block.out_stride + column;
    (void)thread;
    for (int64_t tap = 0; tap < job->taps; tap += block.taps) {
        block.taps = size_min(job->pass_taps, job->taps - tap);
        const bool last = tap + block.taps == job->taps;
        point_at_pixels(call, &cell, tap, block.taps, table);
        block.panels = panels + tap * call->depth * PANEL;
        block.next_panel = !last ? block.panels + block.taps * call->depth * PANEL
                                 : panels + size_ceil(cell.columns, PANEL) * block.panel_stride;
        block.epilogue = smith_pass_epilogue(epilogue, &block, tap == 0, last);
        smith_multiply_block(&block);
    }
    smith_finish_block(&call->epilogue, cell.row, cell.rows, column, cell.columns);
}

void smith_conv(smith_context *context, const smith_conv_call *call) {
    const int64_t rows = call->window.images * smith_volume(call->window.output);
    const int64_t taps = smith_volume(call->window.kernel);
    if (!rows || !call->columns) return;
    conv_job job = {.call = call, .taps = taps};
    job.pass_taps = size_ceil(taps, size_ceil(taps, PASS_TAPS));
    const int64_t most_rows = size_min(TABLE_SIZE / job.pass_taps, MOST_ROWS);
    job.grid = smith_plan_grid(context, call->groups, rows, taps * call->depth, call->columns,
                               most_rows);
    smith_run_grid(context, &job.grid, call->groups, convolve_cell, &job);
}
