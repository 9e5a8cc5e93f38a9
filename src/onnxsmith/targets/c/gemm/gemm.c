#include "gemm.h"

#include "microkernel.h"

enum {
    /* A pass over this much of a product keeps a block of the left matrix near level 2. */
    PASS_DEPTH = 768,
    LEFT_BLOCK = 120000,
    LEFT_SHARE = 60000,
    PRODUCT_ROWS = 300,
    CONV_ROWS = 240,
    PASS_TAPS = TABLE_SIZE / (4 * TILE_ROWS),
    /* Narrow groups share a table of pointers, and cache lines, this many channels at a time. */
    BUNDLE_CHANNELS = 64,
    BUNDLE_ROWS = 60,
    /* A cell should still be in the cache when its epilogue reads it. */
    CELL_SIZE = 32768,
    /* Integer weights up to this many words can be read often, and finishers like whole rows. */
    CACHED_WEIGHTS = 32768,
    STAGED_ROWS = 192,
    STAGED_CELL_SIZE = 4096,
    WIDE_CELL = 64,
};

typedef struct {
    const smith_gemm_call *call;
    smith_blocking blocking;
    int64_t taps, pass_taps;
    int64_t bundle; /* Groups in a cell. */
    int64_t row_blocks, column_blocks;
} gemm_job;

typedef struct {
    int64_t group, groups, row, rows, column, columns;
} gemm_cell;

static smith_blocking usual_blocking(const gemm_job *job) {
    const smith_gemm_call *call = job->call;
    smith_blocking blocking = {
        .most_rows = job->bundle > 1 ? BUNDLE_ROWS : CONV_ROWS,
        .most_columns = smith_round_up(call->columns, ROW_PANELS * PANEL),
        .least_rows = 4 * TILE_ROWS,
        .row_unit = TILE_ROWS,
        .column_unit = call->rows == 1 ? ROW_PANELS * PANEL : PANEL,
        .pass_depth = size_max(call->depth, 1),
        .cost = 1,
    };
    if (call->finisher.rest) {
        const bool cached = job->taps * call->depth * call->columns <= CACHED_WEIGHTS;
        const int64_t whole = size_max(STAGED_CELL_SIZE / call->columns, 2 * TILE_ROWS);
        blocking.most_rows = cached ? size_min(whole, STAGED_ROWS) : STAGED_ROWS;
        blocking.column_unit = PANEL;
    } else if (!call->padding) {
        /* Weights are prefetched, so reading them again costs less than rows that miss level 2. */
        const bool fits = call->rows * call->depth <= LEFT_BLOCK;
        if (!fits) blocking.pass_depth = size_ceil(call->depth, size_ceil(call->depth, PASS_DEPTH));
        blocking.most_rows = size_min(fits ? call->rows + TILE_ROWS : LEFT_SHARE / blocking.pass_depth,
                                      PRODUCT_ROWS);
    }
    return blocking;
}

/* The microkernel's wishes, within what the table and the stage can hold. */
static void choose_blocking(gemm_job *job) {
    const smith_gemm_call *call = job->call;
    smith_blocking *blocking = &job->blocking;
    *blocking = usual_blocking(job);
    if (call->kernel->adjust) call->kernel->adjust(call, blocking);
    const int64_t most_taps = blocking->pass_depth < call->depth ? 1 : PASS_TAPS;
    job->pass_taps = size_ceil(job->taps, size_ceil(job->taps, most_taps));
    blocking->most_rows = size_min(blocking->most_rows, TABLE_SIZE / job->pass_taps);
    if (!call->finisher.rest) return;
    blocking->most_rows = size_min(blocking->most_rows, STAGE_SIZE / (PANEL + STAGE_MARGIN) - 1);
    const int64_t room = STAGE_SIZE / (1 + size_min(blocking->most_rows, call->rows)) - STAGE_MARGIN;
    blocking->most_columns = size_min(blocking->most_columns, room / PANEL * PANEL);
}

/* Cuts the result into blocks of rows by blocks of columns. Returns the threads worth using. */
static int plan_cells(const smith_context *context, gemm_job *job, int64_t bundles) {
    const smith_blocking *blocking = &job->blocking;
    const int64_t rows = job->call->rows, columns = job->call->columns;
    const int64_t depth = job->bundle * job->taps * job->call->depth;
    const int64_t row_units = size_ceil(rows, blocking->row_unit);
    const int64_t column_units = size_ceil(columns, blocking->column_unit);
    /* Few rows wait for their weights, and take as long as several. */
    const double cycles = blocking->cost * bundles * (rows + 1) * (depth + 8) * columns / (2 * LANES);
    const bool has_bands = job->call->padding && rows >= columns;
    const int threads = has_bands ? smith_threads_for_bands(context, cycles)
                                  : smith_threads_for(context, cycles);
    /* A thread that falls behind should have something to give away. */
    const bool long_job = cycles > 2e6 * threads && !blocking->copies_rows;
    const int64_t each = long_job ? 12 : cycles > 1e5 * threads ? 4 : 1;
    const int64_t wanted = threads == 1 ? 1 : size_ceil(threads * each, bundles);

    int64_t down = size_ceil(row_units, size_max(blocking->most_rows / blocking->row_unit, 1));
    /* Each thread reads all of the operand that is not cut, so the larger one is. */
    if (rows >= columns && threads > 1) {
        down = size_max(down, size_min(wanted, rows / blocking->least_rows));
        down = size_min(smith_round_up(down, threads), row_units);
    }
    int64_t across = size_ceil(wanted, down);
    if (blocking->copies_rows) across = size_min(across, columns / WIDE_CELL);
    across = size_max(across, size_ceil(size_ceil(rows, down) * columns, CELL_SIZE));
    across = size_max(across, size_ceil(column_units, blocking->most_columns / blocking->column_unit));
    if (down * bundles % threads) across = smith_round_up(across, threads);
    job->row_blocks = down;
    job->column_blocks = size_min(across, column_units);
    return threads;
}

static int64_t boundary(int64_t size, int64_t unit, int64_t index, int64_t blocks) {
    return index == 0 ? 0 : index == blocks ? size : size_ceil(size, unit) * index / blocks * unit;
}

static gemm_cell cell_of(const gemm_job *job, int64_t task) {
    const int64_t rows = job->call->rows, row_unit = job->blocking.row_unit;
    const int64_t columns = job->call->columns, column_unit = job->blocking.column_unit;
    const int64_t across = task % job->column_blocks, rest = task / job->column_blocks;
    const int64_t down = rest % job->row_blocks, group = rest / job->row_blocks * job->bundle;
    const int64_t row = boundary(rows, row_unit, down, job->row_blocks);
    const int64_t column = boundary(columns, column_unit, across, job->column_blocks);
    return (gemm_cell){
        group,  size_min(job->bundle, job->call->groups - group),
        row,    boundary(rows, row_unit, down + 1, job->row_blocks) - row,
        column, boundary(columns, column_unit, across + 1, job->column_blocks) - column,
    };
}

static void point_at_rows(const smith_gemm_call *call, const gemm_cell *cell, int64_t tap,
                          int64_t taps, const float **table) {
    const float *left = (const float *)call->left + cell->group * call->left_strides[0];
    if (call->padding)
        smith_point_at_pixels(&call->window, left, call->padding, cell->row, cell->rows, tap, taps,
                              table);
    else
        for (int64_t r = 0; r < cell->rows; r++)
            table[r] = left + (cell->row + r) * call->left_strides[1];
}

/* Goes along the inner axis. `out` and `epilogue` are at the cell's corner. */
static void run_passes(const gemm_job *job, const gemm_cell *cell, float *out, int64_t stride,
                       const smith_epilogue *epilogue) {
    const smith_gemm_call *call = job->call;
    const float *table[TABLE_SIZE];
    smith_pass pass = {
        .call = call,
        .column = cell->column,
        .length = job->taps * call->depth,
        .block = {.table = table, .rows = cell->rows, .columns = cell->columns, .out_stride = stride},
    };
    smith_block *block = &pass.block;
    for (int64_t tap = 0; tap < job->taps; tap += block->taps) {
        block->taps = size_min(job->pass_taps, job->taps - tap);
        point_at_rows(call, cell, tap, block->taps, table);
        int64_t k = 0;
        do {
            block->depth = size_min(job->blocking.pass_depth, call->depth - k);
            pass.start = tap * call->depth + k;
            const bool last = pass.start + block->taps * block->depth == pass.length;
            for (int64_t index = 0; index < cell->groups; index++) {
                const smith_epilogue whole = smith_epilogue_at(epilogue, 0, index * call->columns);
                pass.group = cell->group + index;
                block->offset = index * call->left_strides[0] + k;
                block->out = out + index * call->columns;
                block->epilogue = smith_pass_epilogue(whole, block, pass.start == 0, last);
                call->kernel->multiply(&pass);
            }
        } while ((k += block->depth) < call->depth);
    }
}

static int64_t result_row(const smith_gemm_call *call, const gemm_cell *cell) {
    return cell->row + (call->padding ? 0 : cell->group * call->rows);
}

static int64_t result_column(const smith_gemm_call *call, const gemm_cell *cell) {
    return cell->column + (call->padding ? cell->group * call->columns : 0);
}

static void multiply_in_place(const void *shared, int64_t task, int thread) {
    const gemm_job *job = shared;
    const smith_gemm_call *call = job->call;
    const gemm_cell cell = cell_of(job, task);
    const int64_t row = result_row(call, &cell), column = result_column(call, &cell);
    const int64_t stride = call->out_stride;
    const smith_epilogue epilogue = smith_epilogue_at(&call->epilogue, row, column);
    (void)thread;
    run_passes(job, &cell, call->out + row * stride + column, stride, &epilogue);
    smith_finish_block(&call->epilogue, row, cell.rows, column,
                       (cell.groups - 1) * call->columns + cell.columns);
}

static void multiply_staged(const void *shared, int64_t task, int thread) {
    const gemm_job *job = shared;
    const smith_gemm_call *call = job->call;
    const gemm_cell cell = cell_of(job, task);
    const int64_t row = result_row(call, &cell), column = result_column(call, &cell);
    const int64_t stride = job->blocking.most_columns + STAGE_MARGIN;
    _Alignas(64) int32_t stage[STAGE_SIZE];
    (void)thread;
    run_passes(job, &cell, (float *)(stage + stride), stride, &call->epilogue);
    call->finisher.rest(call->finisher.values, row, row + cell.rows, column, column + cell.columns,
                        stage + stride, stride);
}

static void run_cells(smith_context *context, const smith_gemm_call *call) {
    gemm_job job = {.call = call, .taps = smith_count_taps(call), .bundle = 1};
    /* With more columns, a cell might have only some of a group's. */
    if (call->padding && !call->finisher.rest && call->columns <= PANEL)
        job.bundle = size_min(size_ceil(BUNDLE_CHANNELS, call->depth), call->groups);
    choose_blocking(&job);
    const int64_t bundles = size_ceil(call->groups, job.bundle);
    const int threads = plan_cells(context, &job, bundles);
    const int64_t count = bundles * job.row_blocks * job.column_blocks;
    const smith_task task = call->finisher.rest ? multiply_staged : multiply_in_place;
    if (threads > 1) smith_parallel(context, task, &job, count);
    else for (int64_t index = 0; index < count; index++) task(&job, index, 0);
}

void smith_gemm(smith_context *context, const smith_gemm_call *call) {
    if (!call->groups || !call->rows || !call->columns) return;
    if (!call->kernel->prepare) {
        run_cells(context, call);
        return;
    }
    smith_gemm_call prepared = *call;
    call->kernel->prepare(context, &prepared);
    run_cells(context, &prepared);
}
