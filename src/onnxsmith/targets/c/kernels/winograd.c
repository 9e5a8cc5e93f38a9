#include "winograd.h"

#include "magnitudes.h"
#include "tile.h"

enum { MOST_SPAN = 6, MOST_TILES = 64, TAPS = 9 };

typedef struct {
    const smith_winograd_call *call;
    int64_t across, down, tiles, points, blocks;
    /* Strides in scratch. They are odd numbers of cache lines, to spread over the cache's sets. */
    int64_t tile_stride, point_stride, sums_stride, thread_stride;
    int64_t first, count; /* The block that all threads share, if they do. */
} winograd_job;

/* The transforms along one axis, for the points 0, 1, -1, (2, -2,) infinity. */
SMITH_INLINE void spread(int size, const vec *d, vec *out, int step) {
    if (size == 2) {
        out[0] = d[0] - d[2];
        out[step] = d[1] + d[2];
        out[2 * step] = d[2] - d[1];
        out[3 * step] = d[3] - d[1];
        return;
    }
    const vec even = d[4] - 4 * d[2], odd = d[3] - 4 * d[1];
    const vec far_even = d[4] - d[2], far_odd = d[3] - d[1];
    out[0] = 4 * (d[0] - d[2]) + far_even;
    out[step] = even + odd;
    out[2 * step] = even - odd;
    out[3 * step] = far_even + 2 * far_odd;
    out[4 * step] = far_even - 2 * far_odd;
    out[5 * step] = (d[5] - d[3]) - 4 * far_odd;
}

SMITH_INLINE void collect(int size, const vec *m, vec *out, int step) {
    const vec sum = m[1] + m[2], gap = m[1] - m[2];
    if (size == 2) {
        out[0] = m[0] + sum;
        out[step] = gap + m[3];
        return;
    }
    const vec far_sum = m[3] + m[4], far_gap = m[3] - m[4];
    out[0] = m[0] + sum + far_sum;
    out[step] = gap + 2 * far_gap;
    out[2 * step] = sum + 4 * far_sum;
    out[3 * step] = gap + 8 * far_gap + m[5];
}

static smith_pixel corner(const winograd_job *job, int64_t tile) {
    const int64_t size = job->call->size, line = tile / job->across;
    return (smith_pixel){line / job->down, {0, line % job->down * size, tile % job->across * size}};
}

/* Every window of three holds an aligned pair, so the tile's parts are squares of 2 by 2. */
SMITH_INLINE bool is_narrow(int size, const smith_window *window, const smith_pixel *pixel,
                            const float *sources[MOST_SPAN][MOST_SPAN]) {
    const int pairs = size / 2 + 1;
    vec_int peaks[MOST_SPAN * MOST_SPAN / 4];
    SMITH_UNROLL for (int y = 0; y < pairs; y++) {
        vec_int *const line = peaks + y * pairs;
        SMITH_UNROLL for (int x = 0; x < pairs; x++) line[x] = (vec_int){0};
        for (int64_t channel = 0; channel < window->channels; channel += LANES)
            SMITH_UNROLL for (int i = 0; i < 4 * pairs; i++) {
                const vec value = vec_load(sources[2 * y + i % 2][i / 2] + channel);
                line[i / 4] = smith_raise_peak(line[i / 4], value);
            }
    }
    int32_t needed = 0;
    const int64_t across = size_min(size, window->output[2] - pixel->at[2]) / 2 + 1;
    for (int64_t y = size_min(size, window->output[1] - pixel->at[1]) / 2; y >= 0; y--)
        needed = needed << pairs | ((1 << across) - 1);
    return smith_is_narrow(pairs * pairs, peaks, needed);
}

/* After the first point's channels comes a flag: whether the transform may be used. */
SMITH_INLINE void transform_input(int size, const winograd_job *job, int64_t tile, float *to) {
    const smith_winograd_call *call = job->call;
    const smith_window *window = &call->window;
    const int span = size + 2;
    const int64_t channels = window->channels, stride = job->point_stride;
    const smith_pixel pixel = corner(job, tile);
    const float *sources[MOST_SPAN][MOST_SPAN];
    for (int y = 0; y < span; y++) {
        const float *line = smith_line(window, call->input, &pixel, 0, y);
        for (int i = 0; i < span; i++) {
            const int64_t x = smith_source(window, &pixel, 2, i);
            sources[y][i] = line && x >= 0 && x < window->input[2] ? line + x * channels : call->zeros;
        }
    }
    to[channels] = is_narrow(size, window, &pixel, sources);
    for (int64_t channel = 0; channel < channels; channel += LANES) {
        vec half[MOST_SPAN][MOST_SPAN], values[MOST_SPAN], results[MOST_SPAN];
        SMITH_UNROLL for (int y = 0; y < span; y++) {
            SMITH_UNROLL for (int x = 0; x < span; x++) values[x] = vec_load(sources[y][x] + channel);
            spread(size, values, &half[0][0] + y, MOST_SPAN);
        }
        float *point = to + channel;
        SMITH_UNROLL for (int x = 0; x < span; x++) {
            spread(size, half[x], results, 1);
            SMITH_UNROLL for (int y = 0; y < span; y++, point += stride) vec_store(point, results[y]);
        }
    }
}

SMITH_INLINE void transform_output(int size, const winograd_job *job, int64_t tile,
                                   const float *from, int64_t column, int64_t columns) {
    const smith_winograd_call *call = job->call;
    const smith_epilogue epilogue = call->epilogue;
    const int span = size + 2;
    const int64_t height = call->window.output[1], width = call->window.output[2];
    const int64_t stride = job->sums_stride, out_stride = call->columns;
    const smith_pixel pixel = corner(job, tile);
    const int64_t first = (pixel.image * height + pixel.at[1]) * width + pixel.at[2];
    const int64_t lines = size_min(size, height - pixel.at[1]);
    const int64_t pixels = size_min(size, width - pixel.at[2]);
    const vec low = vec_splat(epilogue.low), high = vec_splat(epilogue.high);
    for (int64_t at = column; at < column + columns; at += LANES, from += LANES) {
        vec half[MOST_SPAN - 2][MOST_SPAN], values[MOST_SPAN];
        const float *point = from;
        SMITH_UNROLL for (int x = 0; x < span; x++) {
            SMITH_UNROLL for (int y = 0; y < span; y++, point += stride) values[y] = vec_load(point);
            collect(size, values, (vec *)half + x, MOST_SPAN);
        }
        const vec bias = epilogue.bias ? vec_load(epilogue.bias + at) : (vec){0};
        for (int64_t y = 0, row = first; y < lines; y++, row += width) {
            collect(size, half[y], values, 1);
            SMITH_UNROLL for (int x = 0; x < size; x++) {
                if (x >= pixels) continue;
                vec sum = values[x] + bias;
                if (epilogue.residual)
                    sum += vec_load(epilogue.residual + (row + x) * epilogue.residual_stride + at);
                if (epilogue.clamps) sum = vec_min(high, vec_max(low, sum));
                vec_store(call->out + (row + x) * out_stride + at, sum);
            }
        }
    }
    for (int64_t y = 0; y < lines; y++)
        smith_finish_block(&epilogue, first + y * width, pixels, column, columns);
}

static void convolve_directly(const winograd_job *job, int64_t tile, int64_t column,
                              int64_t columns) {
    const smith_winograd_call *call = job->call;
    const smith_window *window = &call->window;
    const int64_t height = window->output[1], width = window->output[2];
    const smith_pixel pixel = corner(job, tile);
    const float *table[TAPS * (MOST_SPAN - 2)];
    smith_block block = {
        .table = table,
        .rows = size_min(call->size, width - pixel.at[2]),
        .taps = TAPS,
        .depth = window->channels,
        .columns = columns,
        .panels = call->direct + column * TAPS * window->channels,
        .out_stride = call->columns,
    };
    for (int64_t y = pixel.at[1]; y < size_min(pixel.at[1] + call->size, height); y++) {
        const int64_t row = (pixel.image * height + y) * width + pixel.at[2];
        smith_point_at_pixels(window, call->input, call->zeros, row, block.rows, 0, TAPS, table);
        block.out = call->out + row * call->columns + column;
        block.epilogue = smith_epilogue_at(&call->epilogue, row, column);
        smith_multiply_block(&block);
        smith_finish_block(&call->epilogue, row, block.rows, column, columns);
    }
}

static void transform_inputs(const winograd_job *job, int64_t first, int64_t count, float *to) {
    for (int64_t tile = first; tile < first + count; tile++, to += job->tile_stride)
        if (job->call->size == 4) transform_input(4, job, tile, to);
        else transform_input(2, job, tile, to);
}

static void multiply_panel(const winograd_job *job, int64_t first, int64_t count,
                           const float *inputs, int64_t panel, int thread) {
    const smith_winograd_call *call = job->call;
    const int64_t channels = call->window.channels, column = panel * PANEL;
    float *sums = call->scratch + thread * job->thread_stride + job->points * job->point_stride;
    const float *table[MOST_TILES];
    smith_block block = {
        .table = table,
        .rows = count,
        .taps = 1,
        .depth = channels,
        .columns = size_min(PANEL, call->columns - column),
        .next_panel = call->panels + panel * job->points * channels * PANEL,
        .out_stride = PANEL,
    };
    for (int64_t point = 0; point < job->points; point++) {
        for (int64_t tile = 0; tile < count; tile++)
            table[tile] = inputs + point * job->point_stride + tile * job->tile_stride;
        block.panels = block.next_panel;
        block.next_panel += channels * PANEL;
        block.out = sums + point * job->sums_stride;
        smith_multiply_block(&block);
    }
    const float *usable = inputs + channels;
    for (int64_t tile = first; tile < first + count; tile++, sums += PANEL, usable += job->tile_stride)
        if (!*usable) convolve_directly(job, tile, column, block.columns);
        else if (call->size == 4) transform_output(4, job, tile, sums, column, block.columns);
        else transform_output(2, job, tile, sums, column, block.columns);
}

static void convolve_block(const void *shared, int64_t block, int thread) {
    const winograd_job *job = shared;
    const int64_t first = job->tiles * block / job->blocks;
    const int64_t count = job->tiles * (block + 1) / job->blocks - first;
    float *inputs = job->call->scratch + thread * job->thread_stride;
    transform_inputs(job, first, count, inputs);
    for (int64_t panel = 0; panel * PANEL < job->call->columns; panel++)
        multiply_panel(job, first, count, inputs, panel, thread);
}

static void transform_shared(const void *shared, int64_t first, int64_t last, int thread) {
    const winograd_job *job = shared;
    (void)thread;
    transform_inputs(job, job->first + first, last - first,
                     job->call->scratch + first * job->tile_stride);
}

static void multiply_shared(const void *shared, int64_t panel, int thread) {
    const winograd_job *job = shared;
    multiply_panel(job, job->first, job->count, job->call->scratch, panel, thread);
}

void smith_winograd(smith_context *context, const smith_winograd_call *call) {
    const smith_window *window = &call->window;
    winograd_job job = {
        .call = call,
        .across = size_ceil(window->output[2], call->size),
        .down = size_ceil(window->output[1], call->size),
        .points = (call->size + 2) * (call->size + 2),
        .tile_stride = window->channels + PANEL,
        .sums_stride = (call->block | 1) * PANEL,
    };
    job.tiles = window->images * job.down * job.across;
    job.point_stride = (call->block | 1) * job.tile_stride;
    job.thread_stride = job.points * (job.point_stride + job.sums_stride);
    job.blocks = size_ceil(job.tiles, call->block);
    if (job.blocks >= context->threads) {
        job.blocks = size_min(size_ceil(job.blocks, context->threads) * context->threads, job.tiles);
        smith_parallel(context, convolve_block, &job, job.blocks);
        return;
    }
    /* With few tiles the weights are the larger operand, so each thread takes some columns. */
    const double transform_cycles = 4.0 * job.points * window->channels / LANES;
    for (int64_t block = 0; block < job.blocks; block++) {
        job.first = job.tiles * block / job.blocks;
        job.count = job.tiles * (block + 1) / job.blocks - job.first;
        smith_split(context, transform_shared, &job, job.count, transform_cycles);
        smith_parallel(context, multiply_shared, &job, size_ceil(call->columns, PANEL));
    }
}
