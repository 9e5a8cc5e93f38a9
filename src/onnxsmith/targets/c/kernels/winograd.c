#include "winograd.h"

#include "f32_gemm.h"
#include "magnitudes.h"
#include "tile.h"

enum { MOST_SPAN = 6, MOST_SIZE = 4, MOST_TILES = 64, MOST_TAPS = 25 * SMITH_MOST_PLANES };
/* A weight that comes from main memory takes as long as multiplying it by this many rows. */
enum { ROWS_PER_FETCH = 12 };

typedef struct {
    const smith_winograd_call *call;
    int64_t span, depth, across, down, tiles, points, blocks;
    /* Strides in scratch. They are odd numbers of cache lines, to spread over the cache's sets. */
    int64_t tile_stride, point_stride, sums_stride, thread_stride;
    int64_t first, count; /* The block that all threads share, if they do. */
} winograd_job;

/* The transforms along one axis, for the points 0, 1, -1, (2, -2,) infinity. */
SMITH_INLINE void spread(int span, const vec *d, vec *out, int step) {
    if (span == 4) {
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

SMITH_INLINE void collect(int span, int size, const vec *m, vec *out, int step) {
    const vec near[] = {m[1] + m[2], m[1] - m[2]};
    SMITH_UNROLL for (int i = 0; i < size; i++) {
        vec sum = i ? near[i % 2] : near[0] + m[0];
        if (span == 6) sum += (float)(1 << i) * (i % 2 ? m[3] - m[4] : m[3] + m[4]);
        out[i * step] = i == size - 1 ? sum + m[span - 1] : sum;
    }
}

/* Along an axis, a run of `dilation` tiles fills `size` times as many outputs. */
static int64_t count_tiles(const smith_winograd_call *call, int axis) {
    const int64_t length = call->window.output[axis], dilation = call->window.dilations[axis];
    const int64_t run = call->size * dilation;
    return length / run * dilation + size_min(length % run, dilation);
}

/* A tile's first output, as a pixel and as a row of the result, and how many there are. */
typedef struct {
    smith_pixel corner;
    int64_t row, lines, pixels;
} place;

SMITH_INLINE int64_t first_output(int64_t tile, int64_t size, int64_t dilation) {
    return dilation == 1 ? tile * size : tile / dilation * size * dilation + tile % dilation;
}

SMITH_INLINE int64_t count_outputs(int64_t left, int64_t size, int64_t dilation) {
    return left >= size * dilation ? size : size_ceil(left, dilation);
}

static place locate(const winograd_job *job, int64_t tile) {
    const smith_window *window = &job->call->window;
    const int64_t size = job->call->size, *ends = window->output, *steps = window->dilations;
    const int64_t line = tile / job->across, plane = line / job->down;
    const int64_t y = first_output(line % job->down, size, steps[1]);
    const int64_t x = first_output(tile % job->across, size, steps[2]);
    return (place){
        {plane / ends[0], {plane % ends[0], y, x}},
        (plane * ends[1] + y) * ends[2] + x,
        count_outputs(ends[1] - y, size, steps[1]),
        count_outputs(ends[2] - x, size, steps[2]),
    };
}

/* A window of three or more holds an aligned pair, so a tile's parts are squares of that `side`.
 * For a window of two they are single pixels. Padding counts only where it is all of such a pair. */
SMITH_INLINE bool is_narrow(int span, int side, const smith_winograd_call *call, const place *tile,
                            const float *sources[MOST_SPAN][MOST_SPAN]) {
    const int parts = span / side;
    const int64_t centre = call->window.kernel[2] / 2;
    vec_int peaks[16];
    int32_t needed = 0;
    SMITH_UNROLL for (int y = 0; y < parts; y++) {
        vec_int *const line = peaks + y * parts;
        SMITH_UNROLL for (int x = 0; x < parts; x++) line[x] = (vec_int){0};
        for (int64_t next = 0; next < call->window.channels; next += LANES) {
            const int64_t channel = size_min(next, call->window.channels - LANES);
            SMITH_UNROLL for (int i = 0; i < side * span; i++) {
                const vec value = vec_load(sources[side * y + i % side][i / side] + channel);
                line[i / side / side] = smith_raise_peak(line[i / side / side], value);
            }
        }
        SMITH_UNROLL for (int x = 0; x < parts; x++) {
            bool counts = side == 2 && x >= centre / 2 && x <= (tile->pixels - 1 + centre) / 2 &&
                          y >= centre / 2 && y <= (tile->lines - 1 + centre) / 2;
            SMITH_UNROLL for (int i = 0; i < side * side; i++)
                counts = counts || sources[side * y + i / side][side * x + i % side] != call->zeros;
            needed |= counts << (y * parts + x);
        }
    }
    return smith_is_narrow(parts * parts, peaks, needed);
}

/* Returns whether the transform may be used. */
SMITH_INLINE bool transform_plane(int span, const winograd_job *job, const place *tile,
                                  int64_t plane, float *to) {
    const smith_winograd_call *call = job->call;
    const smith_window *window = &call->window;
    const int64_t channels = window->channels, stride = job->point_stride;
    const float *sources[MOST_SPAN][MOST_SPAN];
    for (int y = 0; y < span; y++) {
        const float *line = smith_line(window, call->input, &tile->corner, plane, y);
        for (int i = 0; i < span; i++) {
            const int64_t x = smith_source(window, &tile->corner, 2, i);
            sources[y][i] = line && x >= 0 && x < window->input[2] ? line + x * window->pitch : call->zeros;
        }
    }
    const bool usable = span == 4 && window->kernel[2] == 2 ? is_narrow(4, 1, call, tile, sources)
                                                            : is_narrow(span, 2, call, tile, sources);
    for (int64_t next = 0; next < channels; next += LANES) {
        const int64_t channel = size_min(next, channels - LANES); /* The last may overlap. */
        vec half[MOST_SPAN][MOST_SPAN], values[MOST_SPAN], results[MOST_SPAN];
        SMITH_UNROLL for (int y = 0; y < span; y++) {
            SMITH_UNROLL for (int x = 0; x < span; x++) values[x] = vec_load(sources[y][x] + channel);
            spread(span, values, &half[0][0] + y, MOST_SPAN);
        }
        float *point = to + channel;
        SMITH_UNROLL for (int x = 0; x < span; x++) {
            spread(span, half[x], results, 1);
            SMITH_UNROLL for (int y = 0; y < span; y++, point += stride) vec_store(point, results[y]);
        }
    }
    return usable;
}

/* After the first point's channels comes a flag: whether the tile's transform may be used. */
static void transform_inputs(const winograd_job *job, int64_t first, int64_t count, float *to) {
    const smith_window *window = &job->call->window;
    for (int64_t index = first; index < first + count; index++, to += job->tile_stride) {
        const place tile = locate(job, index);
        bool usable = true;
        for (int64_t plane = 0, at = 0; plane < window->kernel[0]; plane++, at += window->channels)
            usable &= job->span == 6 ? transform_plane(6, job, &tile, plane, to + at)
                                     : transform_plane(4, job, &tile, plane, to + at);
        to[job->depth] = usable;
    }
}

SMITH_INLINE void transform_output(int span, int size, const winograd_job *job, const place *tile,
                                   const float *from, int64_t column, int64_t end) {
    const smith_winograd_call *call = job->call;
    const smith_epilogue epilogue = call->epilogue;
    const int64_t stride = job->sums_stride, out_stride = call->out_stride;
    const int64_t step = call->window.dilations[2];
    const int64_t line_step = call->window.dilations[1] * call->window.output[2];
    const int64_t lines = tile->lines, pixels = tile->pixels;
    const vec low = vec_splat(epilogue.low), high = vec_splat(epilogue.high);
    float *const out = call->out;
    for (int64_t at = column; at < end; at += LANES, from += LANES) {
        vec half[MOST_SIZE][MOST_SPAN], values[MOST_SPAN];
        const float *point = from;
        SMITH_UNROLL for (int x = 0; x < span; x++) {
            SMITH_UNROLL for (int y = 0; y < span; y++, point += stride) values[y] = vec_load(point);
            collect(span, size, values, (vec *)half + x, MOST_SPAN);
        }
        const bool is_whole = at + LANES <= end;
        const vec bias = epilogue.bias && is_whole ? vec_load(epilogue.bias + at) : (vec){0};
        for (int64_t y = 0, first = tile->row; y < lines; y++, first += line_step) {
            collect(span, size, half[y], values, 1);
            if (__builtin_expect(!is_whole, 0)) {
                float sums[MOST_SIZE][LANES];
                SMITH_UNROLL for (int x = 0; x < size; x++) vec_store(sums[x], values[x]);
                for (int64_t x = 0, row = first; x < pixels; x++, row += step)
                    for (int64_t own = at; own < end; own++)
                        out[row * out_stride + own] = smith_finish(&epilogue, sums[x][own - at], row, own);
                continue;
            }
            SMITH_UNROLL for (int x = 0; x < size; x++) {
                if (x >= pixels) continue;
                const int64_t row = first + x * step;
                vec sum = values[x] + bias;
                if (epilogue.residual) sum += vec_load(epilogue.residual + row * epilogue.residual_stride + at);
                if (epilogue.clamps) sum = vec_min(high, vec_max(low, sum));
                vec_store(out + row * out_stride + at, sum);
            }
        }
    }
}

static void convolve_directly(const smith_winograd_call *call, const place *tile, int64_t column,
                              int64_t end) {
    const smith_window *window = &call->window;
    const int64_t step = window->dilations[2], taps = smith_volume(window->kernel);
    const float *table[MOST_TAPS * MOST_SIZE];
    smith_block block = {
        .table = table,
        .rows = step == 1 ? tile->pixels : 1,
        .taps = taps,
        .depth = window->channels,
        .columns = end - column,
        .panels = call->direct + column * taps * window->channels,
        .out_stride = call->out_stride,
    };
    for (int64_t y = 0; y < tile->lines; y++)
        for (int64_t x = 0; x < tile->pixels; x += block.rows) {
            const int64_t row = tile->row + y * window->dilations[1] * window->output[2] + x * step;
            smith_point_at_pixels(window, call->input, call->zeros, row, block.rows, 0, taps, table);
            block.out = call->out + row * call->out_stride + column;
            block.epilogue = smith_epilogue_at(&call->epilogue, row, column);
            smith_multiply_block(&block);
        }
}

static void multiply_panel(const winograd_job *job, const place *tiles, int64_t count,
                           const float *inputs, int64_t panel, int thread) {
    const smith_winograd_call *call = job->call;
    const int64_t depth = job->depth, column = panel * PANEL;
    const int64_t end = size_min(column + PANEL, call->columns);
    float *sums = call->scratch + thread * job->thread_stride + job->points * job->point_stride;
    const float *table[MOST_TILES];
    smith_block block = {
        .table = table,
        .rows = count,
        .taps = 1,
        .depth = depth,
        .columns = size_ceil(end - column, LANES) * LANES,
        .next_panel = call->panels + panel * job->points * depth * PANEL,
        .out_stride = PANEL,
    };
    for (int64_t point = 0; point < job->points; point++) {
        for (int64_t tile = 0; tile < count; tile++)
            table[tile] = inputs + point * job->point_stride + tile * job->tile_stride;
        block.panels = block.next_panel;
        block.next_panel += depth * PANEL;
        block.out = sums + point * job->sums_stride;
        smith_multiply_block(&block);
    }
    for (int64_t index = 0; index < count; index++, sums += PANEL) {
        const place *tile = &tiles[index];
        if (!inputs[index * job->tile_stride + depth]) convolve_directly(call, tile, column, end);
        else if (job->span == 6 && call->size == 4) transform_output(6, 4, job, tile, sums, column, end);
        else if (job->span == 6) transform_output(6, 2, job, tile, sums, column, end);
        else if (call->size == 2) transform_output(4, 2, job, tile, sums, column, end);
        else transform_output(4, 3, job, tile, sums, column, end);
    }
}

/* These panels of these tiles, and then the rest of their epilogue, in runs as long as can be. */
static void multiply_panels(const winograd_job *job, int64_t first, int64_t count,
                            const float *inputs, int64_t panel, int64_t panels, int thread) {
    const smith_winograd_call *call = job->call;
    const int64_t step = call->window.dilations[2], column = panel * PANEL;
    const int64_t line_step = call->window.dilations[1] * call->window.output[2];
    const int64_t columns = size_min(panels * PANEL, call->columns - column);
    place tiles[MOST_TILES];
    for (int64_t index = 0; index < count; index++) tiles[index] = locate(job, first + index);
    for (int64_t own = panel; own < panel + panels; own++)
        multiply_panel(job, tiles, count, inputs, own, thread);
    for (int64_t index = 0; call->epilogue.rest && index < count;) {
        place run = tiles[index++];
        while (step == 1 && index < count && tiles[index].corner.at[2]) run.pixels += tiles[index++].pixels;
        const int64_t together = step == 1 ? run.pixels : 1;
        for (int64_t y = 0; y < run.lines; y++)
            for (int64_t x = 0; x < run.pixels; x += together)
                smith_finish_block(&call->epilogue, run.row + y * line_step + x * step, together, column, columns);
    }
}

static void convolve_block(const void *shared, int64_t block, int thread) {
    const winograd_job *job = shared;
    const int64_t first = job->tiles * block / job->blocks;
    const int64_t count = job->tiles * (block + 1) / job->blocks - first;
    float *inputs = job->call->scratch + thread * job->thread_stride;
    transform_inputs(job, first, count, inputs);
    multiply_panels(job, first, count, inputs, 0, size_ceil(job->call->columns, PANEL), thread);
}

static void transform_shared(const void *shared, int64_t first, int64_t last, int thread) {
    const winograd_job *job = shared;
    (void)thread;
    transform_inputs(job, job->first + first, last - first,
                     job->call->scratch + first * job->tile_stride);
}

static void multiply_shared(const void *shared, int64_t panel, int thread) {
    const winograd_job *job = shared;
    multiply_panels(job, job->first, job->count, job->call->scratch, panel, 1, thread);
}

static void convolve_all_directly(smith_context *context, const smith_winograd_call *call,
                                  int64_t pixels) {
    smith_gemm(context, &(smith_gemm_call){
        .kernel = &smith_f32_gemm,
        .left = call->input,
        .weights = call->direct,
        .out = call->out,
        .out_stride = call->out_stride,
        .groups = 1,
        .rows = pixels,
        .depth = call->window.channels,
        .columns = call->columns,
        .window = call->window,
        .padding = call->zeros,
        .epilogue = call->epilogue,
    });
}

void smith_winograd(smith_context *context, const smith_winograd_call *call) {
    const smith_window *window = &call->window;
    winograd_job job = {
        .call = call,
        .span = call->size + window->kernel[2] - 1,
        .depth = window->kernel[0] * window->channels,
        .across = count_tiles(call, 2),
        .down = count_tiles(call, 1),
        .sums_stride = (call->block | 1) * PANEL,
    };
    job.points = job.span * job.span;
    const int64_t pixels = window->images * smith_volume(window->output);
    if (pixels * window->kernel[1] * window->kernel[2] <= ROWS_PER_FETCH * job.points) {
        convolve_all_directly(context, call, pixels); /* It has fewer weights to wait for. */
        return;
    }
    job.tile_stride = (size_ceil(job.depth, PANEL) + 1) * PANEL;
    job.tiles = window->images * window->output[0] * job.down * job.across;
    job.point_stride = (call->block | 1) * job.tile_stride;
    job.thread_stride = job.points * (job.point_stride + job.sums_stride);
    job.blocks = size_ceil(job.tiles, call->block);
    if (job.blocks >= context->threads) {
        job.blocks = size_min(size_ceil(job.blocks, context->threads) * context->threads, job.tiles);
        smith_parallel(context, convolve_block, &job, job.blocks);
        return;
    }
    /* With few tiles the weights are the larger operand, so each thread takes some columns. */
    const double transform_cycles = 4.0 * job.points * job.depth / LANES;
    for (int64_t block = 0; block < job.blocks; block++) {
        job.first = job.tiles * block / job.blocks;
        job.count = job.tiles * (block + 1) / job.blocks - job.first;
        smith_split(context, transform_shared, &job, job.count, transform_cycles);
        smith_parallel(context, multiply_shared, &job, size_ceil(call->columns, PANEL));
    }
}
