#include "winograd1d.h"

#include "tile.h"

/* The points are 0, 1, -1, 2, -2, 1/2, -1/2 and infinity. */
enum { POINTS = 8, SIZE = 4, MOST_ROWS = 384, CACHED_WEIGHTS = 70000 };

typedef struct {
    const smith_winograd1d_call *call;
    int64_t runs, blocks, column_blocks;
    int64_t tile_stride, point_stride, sums_stride;
} line_job;

static void transform_input(const line_job *job, const float *line, int64_t x, float *to) {
    const smith_window *window = &job->call->window;
    const int64_t channels = window->channels, stride = job->point_stride;
    const float *sources[POINTS], slope = job->call->slope;
    SMITH_UNROLL for (int i = 0; i < POINTS; i++, x += window->dilations[2])
        sources[i] = x >= 0 && x < window->input[2] ? line + x * channels : job->call->zeros;
    for (int64_t channel = 0; channel < channels; channel += LANES, to += LANES) {
        vec d[POINTS];
        SMITH_UNROLL for (int i = 0; i < POINTS; i++) d[i] = vec_load(sources[i] + channel);
        if (slope != 1) SMITH_UNROLL for (int i = 0; i < POINTS; i++) d[i] = vec_max(slope * d[i], d[i]);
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

/* Tiles go through their rows in no order that the processor could foresee. Where the weights
 * stay in the cache, the products prefetch those rows instead, each a share. */
typedef struct {
    const float *start;
    int64_t floats;
} region;

static void look_ahead(smith_block *block, const region *regions, int count, int64_t turn,
                       int64_t turns) {
    const int64_t each = size_ceil(turns, count), share = turn % each;
    const region *next = &regions[turn / each];
    const int64_t shares = size_min(each, turns - turn / each * each);
    block->next_size = size_ceil(next->floats, shares);
    block->next_panel = next->floats > 0 ? next->start + next->floats * share / shares : NULL;
}

static void convolve_block(const void *shared, int64_t task, int thread) {
    const line_job *job = shared;
    const smith_winograd1d_call *call = job->call;
    const smith_window *window = &call->window;
    const smith_epilogue epilogue = call->epilogue;
    const int64_t channels = window->channels, step = window->dilations[2], span = SIZE * step;
    const int64_t across = task % job->column_blocks, down = task / job->column_blocks % job->blocks;
    const int64_t image = task / job->column_blocks / job->blocks, origin = image * window->output[2];
    const int64_t first = job->runs * down / job->blocks, last = job->runs * (down + 1) / job->blocks;
    const int64_t end = origin + size_min(last * span, window->output[2]);
    const int64_t row = origin + first * span, rows = end - row;
    float *const inputs = call->scratch + thread * POINTS * (job->point_stride + job->sums_stride);
    float *const sums = inputs + POINTS * job->point_stride;

    const float *line = call->input + image * window->input[2] * channels;
    float *to = inputs;
    for (int64_t run = first; run < last + call->pieces - 1; run++)
        for (int64_t phase = 0; phase < step; phase++, to += job->tile_stride)
            transform_input(job, line, run * span + phase - window->before[2], to);

    const float *table[MOST_ROWS];
    const int64_t panels = size_ceil(call->columns, PANEL), weights = call->pieces * channels * PANEL;
    smith_block block = {
        .table = table,
        .rows = (last - first) * step,
        .taps = call->pieces,
        .depth = channels,
        .out_stride = PANEL,
    };
    const int64_t first_panel = panels * across / job->column_blocks;
    const int64_t last_panel = panels * (across + 1) / job->column_blocks;
    const float *panel = call->panels + first_panel * POINTS * weights;
    const bool cached = panels * POINTS * weights <= CACHED_WEIGHTS && job->column_blocks == 1;
    const int64_t next = size_min(last * span, window->input[2]);
    const region regions[] = {
        {line + next * channels, size_min(rows + span, window->input[2] - next) * channels},
        {call->out + row * call->columns, rows * call->columns},
        {epilogue.residual ? epilogue.residual + row * epilogue.residual_stride : NULL,
         rows * epilogue.residual_stride},
    };
    const int results = epilogue.residual && epilogue.residual != call->input ? 2 : 1;
    for (int64_t column = first_panel * PANEL; column < last_panel * PANEL; column += PANEL) {
        block.columns = size_min(PANEL, call->columns - column);
        for (int point = 0; point < POINTS; point++, panel += weights) {
            const float *start = inputs + point * job->point_stride;
            for (int64_t piece = 0; piece < block.taps; piece++)
                for (int64_t tile = 0; tile < block.rows; tile++)
                    table[piece * block.rows + tile] = start + (piece * step + tile) * job->tile_stride;
            block.panels = panel;
            block.next_panel = panel + weights;
            block.out = sums + point * job->sums_stride;
            if (cached && panels == 1) look_ahead(&block, regions, 1 + results, point, POINTS);
            else if (cached && column == 0) look_ahead(&block, regions + 1, results, point, POINTS);
            else if (cached)
                look_ahead(&block, regions, 1, (column / PANEL - 1) * POINTS + point, (panels - 1) * POINTS);
            smith_multiply_block(&block);
        }
        const float *from = sums;
        for (int64_t run = first; run < last; run++)
            for (int64_t phase = 0; phase < step; phase++, from += PANEL) {
                const int64_t place = origin + run * span + phase;
                transform_output(job, &epilogue, from, place, end, column, block.columns);
            }
    }
    const int64_t column = first_panel * PANEL;
    smith_finish_block(&epilogue, row, rows, column,
                       size_min(last_panel * PANEL, call->columns) - column);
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
    smith_parallel(context, convolve_block, &job, count * job.column_blocks);
}
