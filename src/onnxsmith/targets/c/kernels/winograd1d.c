#include "winograd1d.h"

#include "magnitudes.h"
#include "tile.h"

/* The points are 0, 1, -1, 2, -2, 1/2, -1/2 and infinity. */
enum { POINTS = 8, SIZE = 4, MOST_ROWS = 384, CACHED_WEIGHTS = 70000 };

typedef struct {
    const smith_winograd1d_call *call;
    int64_t runs, blocks, column_blocks;
    int64_t tile_stride, point_stride, sums_stride;
    bool weights_stay; /* In the cache, from one task to the next. */
} line_job;

/* Returns whether the transform may be used. */
static bool transform_input(const line_job *job, const float *line, int64_t x, float *to) {
    const smith_window *window = &job->call->window;
    const int64_t channels = window->channels, stride = job->point_stride;
    const float *sources[POINTS], slope = job->call->slope;
    vec_int peaks[POINTS] = {{0}};
    int32_t inside = 0;
    SMITH_UNROLL for (int i = 0; i < POINTS; i++, x += window->dilations[2]) {
        const bool within = x >= 0 && x < window->input[2];
        sources[i] = within ? line + x * channels : job->call->zeros;
        inside |= within << i;
    }
    for (int64_t channel = 0; channel < channels; channel += LANES, to += LANES) {
        vec d[POINTS];
        SMITH_UNROLL for (int i = 0; i < POINTS; i++) d[i] = vec_load(sources[i] + channel);
        if (slope)
            SMITH_UNROLL for (int i = 0; i < POINTS; i++) d[i] = vec_max(slope * d[i], d[i]);
        SMITH_UNROLL for (int i = 0; i < POINTS; i++) peaks[i] = smith_raise_peak(peaks[i], d[i]);
        const vec even[] = {d[2] + d[6] - 4.25f * d[4], d[6] + 0.25f * d[2] - 1.25f * d[4],
                            d[6] + 4 * d[2] - 5 * d[4]};
        const vec odd[] = {d[1] + d[5] - 4.25f * d[3], 0.5f * d[1] - 2.5f * d[3] + 2 * d[5],
                           2 * d[1] - 2.5f * d[3] + 0.5f * d[5]};
        vec_store(to, d[0] - d[6] + 5.25f * (d[4] - d[2]));
        SMITH_UNROLL for (int pair = 0; pair < 3; pair++) {
            vec_store(to + (2 * pair + 1) * stride, even[pair] + odd[pair]);
            vec_store(to + (2 * pair + 2) * stride, even[pair] - odd[pair]);
        }
        vec_store(to + 7 * stride, d[7] - d[1] + 5.25f * (d[3] - d[5]));
    }
    return smith_is_narrow(POINTS, peaks, inside);
}

/* Writes the rows `row`, `row + dilation`, ... that are before `end`. */
SMITH_INLINE void transform_output(const line_job *job, const smith_epilogue *epilogue,
                                   const float *from, int64_t row, int64_t end, int64_t column,
                                   int64_t columns) {
    const int64_t step = job->call->window.dilations[2], width = job->call->columns;
    const vec low = vec_splat(epilogue->low), high = vec_splat(epilogue->high);
    float *const out = job->call->out;
    for (int64_t at = column; at < column + columns; at += LANES, from += LANES) {
        vec m[POINTS];
        SMITH_UNROLL for (int i = 0; i < POINTS; i++) m[i] = vec_load(from + i * job->sums_stride);
        const vec bias = epilogue->bias ? vec_load(epilogue->bias + at) : (vec){0};
        SMITH_UNROLL for (int i = 0; i < SIZE; i++) {
            const int64_t place = row + i * step;
            const float power = (float)(1 << i);
            if (place >= end) continue;
            vec sum = i % 2 ? (m[1] - m[2] + bias) + power * (m[3] - m[4]) + 1 / power * (m[5] - m[6])
                            : (m[1] + m[2] + bias) + power * (m[3] + m[4]) + 1 / power * (m[5] + m[6]);
            if (i == 0 || i == SIZE - 1) sum += m[i ? POINTS - 1 : 0];
            if (epilogue->residual)
                sum += vec_load(epilogue->residual + place * epilogue->residual_stride + at);
            if (epilogue->clamps) sum = vec_min(high, vec_max(low, sum));
            vec_store(out + place * width + at, sum);
        }
    }
}

/* What one task computes: these runs of one image's line, which are these rows of the result. */
typedef struct {
    const float *line;
    int64_t first, last, row, end;
} stretch;

/* Tiles go through their rows in no order that the processor could foresee. So where the weights
 * stay in the cache, each product prefetches a share of those rows instead: first of the result,
 * which the first panel's transform writes, and then of the next task's input. */
static void look_ahead(const line_job *job, const stretch *task, int64_t turn, smith_block *block) {
    const smith_winograd1d_call *call = job->call;
    const smith_epilogue *epilogue = &call->epilogue;
    const int64_t turns = size_ceil(call->columns, PANEL) * POINTS;
    const int64_t early = turns > POINTS ? POINTS : POINTS - 2, rows = task->end - task->row;
    const float *start = call->out + task->row * call->columns;
    int64_t floats = rows * call->columns, shares = early;
    if (turn >= early) {
        const int64_t span = SIZE * call->window.dilations[2], length = call->window.input[2];
        const int64_t next = size_min(task->last * span, length);
        start = task->line + next * call->window.channels;
        floats = size_min(rows + span, length - next) * call->window.channels;
        turn -= early, shares = turns - early;
    } else if (epilogue->residual && epilogue->residual != call->input) {
        if (turn % 2) {
            start = epilogue->residual + task->row * epilogue->residual_stride;
            floats = rows * epilogue->residual_stride;
        }
        turn /= 2, shares /= 2;
    }
    block->next_size = size_ceil(floats, shares);
    block->next_panel = floats > 0 ? start + floats * turn / shares : NULL;
}

static void multiply_panel(const line_job *job, const stretch *task, int64_t panel,
                           const float *inputs, float *sums) {
    const smith_winograd1d_call *call = job->call;
    const smith_epilogue epilogue = call->epilogue;
    const int64_t step = call->window.dilations[2], channels = call->window.channels;
    const int64_t weights = call->pieces * channels * PANEL, column = panel * PANEL;
    const float *table[MOST_ROWS];
    smith_block block = {
        .table = table,
        .rows = (task->last - task->first) * step,
        .taps = call->pieces,
        .depth = channels,
        .columns = size_min(PANEL, call->columns - column),
        .out_stride = PANEL,
    };
    for (int point = 0; point < POINTS; point++, inputs += job->point_stride) {
        for (int64_t piece = 0; piece < block.taps; piece++)
            for (int64_t i = 0; i < block.rows; i++)
                table[piece * block.rows + i] = inputs + (piece * step + i) * job->tile_stride;
        block.panels = call->panels + (panel * POINTS + point) * weights;
        block.next_panel = block.panels + weights;
        block.out = sums + point * job->sums_stride;
        if (job->weights_stay) look_ahead(job, task, panel * POINTS + point, &block);
        smith_multiply_block(&block);
    }
    for (int64_t row = task->row; row < task->end; row += SIZE * step)
        for (int64_t phase = 0; phase < step; phase++, sums += PANEL)
            transform_output(job, &epilogue, sums, row + phase, task->end, column, block.columns);
}

/* Rewrites these columns of the tile whose first output is at `x` in the line, and at `row`. */
static void convolve_directly(const smith_winograd1d_call *call, const stretch *task, int64_t x,
                              int64_t row, int64_t column, int64_t columns, float *pixels) {
    const smith_window *window = &call->window;
    const int64_t step = window->dilations[2], channels = window->channels;
    const int64_t depth = window->kernel[2] * channels;
    const float *table[SIZE];
    for (int i = 0; i < SIZE; i++) table[i] = pixels + i * channels;
    x -= window->before[2];
    for (int64_t at = 0; at < depth + (SIZE - 1) * channels; at += channels, x += step) {
        const float *from = x >= 0 && x < window->input[2] ? task->line + x * channels : call->zeros;
        for (int64_t channel = 0; channel < channels; channel += LANES) {
            const vec value = vec_load(from + channel);
            vec_store(pixels + at + channel, call->slope ? vec_max(call->slope * value, value) : value);
        }
    }
    smith_block block = {
        .table = table,
        .rows = size_min(SIZE, size_ceil(task->end - row, step)),
        .taps = 1,
        .depth = depth,
        .columns = columns,
        .panels = call->direct + column * depth,
        .panel_stride = depth * PANEL,
        .out = call->out + row * call->columns + column,
        .out_stride = step * call->columns,
        .epilogue = smith_epilogue_at(&call->epilogue, row, column),
    };
    block.epilogue.residual_stride *= step;
    smith_multiply_block(&block);
}

static void convolve_block(const void *shared, int64_t index, int thread) {
    const line_job *job = shared;
    const smith_winograd1d_call *call = job->call;
    const smith_window *window = &call->window;
    const int64_t step = window->dilations[2], span = SIZE * step, length = window->output[2];
    const int64_t across = index % job->column_blocks, rest = index / job->column_blocks;
    const int64_t down = rest % job->blocks, image = rest / job->blocks;
    stretch task = {
        .line = call->input + image * window->input[2] * window->channels,
        .first = job->runs * down / job->blocks,
        .last = job->runs * (down + 1) / job->blocks,
    };
    task.row = image * length + task.first * span;
    task.end = image * length + size_min(task.last * span, length);

    float *const inputs = call->scratch + thread * POINTS * (job->point_stride + job->sums_stride);
    float *to = inputs;
    bool usable[MOST_ROWS], all_usable = true;
    int64_t tiles = 0;
    for (int64_t run = task.first; run < task.last + call->pieces - 1; run++)
        for (int64_t phase = 0; phase < step; phase++, to += job->tile_stride)
            all_usable &= usable[tiles++] =
                transform_input(job, task.line, run * span + phase - window->before[2], to);

    const int64_t panels = size_ceil(call->columns, PANEL);
    const int64_t first = panels * across / job->column_blocks;
    const int64_t last = panels * (across + 1) / job->column_blocks;
    for (int64_t panel = first; panel < last; panel++)
        multiply_panel(job, &task, panel, inputs, inputs + POINTS * job->point_stride);
    const int64_t column = first * PANEL, columns = size_min(last * PANEL, call->columns) - column;
    for (int64_t tile = 0; !all_usable && tile < (task.last - task.first) * step; tile++) {
        const int64_t offset = tile / step * span + tile % step;
        int64_t piece = 0;
        while (piece < call->pieces && usable[tile + piece * step]) piece++;
        if (piece < call->pieces && task.row + offset < task.end)
            convolve_directly(call, &task, task.first * span + offset, task.row + offset, column,
                              columns, inputs);
    }
    smith_finish_block(&call->epilogue, task.row, task.end - task.row, column, columns);
}

void smith_winograd1d(smith_context *context, const smith_winograd1d_call *call) {
    const smith_window *window = &call->window;
    const int64_t step = window->dilations[2], tiles = (call->block + call->pieces) * step | 1;
    line_job job = {
        .call = call,
        .runs = size_ceil(window->output[2], SIZE * step),
        .tile_stride = window->channels + (window->channels % 128 ? 0 : PANEL),
        .sums_stride = tiles * PANEL,
    };
    job.point_stride = tiles * job.tile_stride;
    job.blocks = size_ceil(job.runs, call->block);
    /* A short line has more weights than inputs, so each thread takes some of the columns. */
    const int64_t count = window->images * job.blocks;
    const bool few = count < 4 * context->threads;
    job.column_blocks = few ? size_min(context->threads, size_ceil(call->columns, PANEL)) : 1;
    const int64_t weights = POINTS * call->pieces * window->channels * call->columns;
    job.weights_stay = job.column_blocks == 1 && weights <= CACHED_WEIGHTS;
    smith_parallel(context, convolve_block, &job, count * job.column_blocks);
}
