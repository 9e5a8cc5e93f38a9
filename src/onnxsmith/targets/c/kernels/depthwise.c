#include "depthwise.h"

#include "vector.h"

/* Neighbouring output pixels that are computed together, sharing their loads. */
enum { RUN = 4, LONG_RUN = 7, SEGMENT = 8 * RUN * LONG_RUN };

SMITH_INLINE void finish(const smith_depthwise_call *call, int pixels, vec *sums, int64_t row,
                         int64_t channel) {
    const smith_epilogue *epilogue = &call->epilogue;
    const int64_t stride = call->out_stride;
    if (epilogue->residual)
        SMITH_UNROLL for (int p = 0; p < pixels; p++)
            sums[p] += vec_load(epilogue->residual + (row + p) * epilogue->residual_stride + channel);
    if (epilogue->clamps) {
        const vec low = vec_splat(epilogue->low), high = vec_splat(epilogue->high);
        SMITH_UNROLL for (int p = 0; p < pixels; p++) sums[p] = vec_min(high, vec_max(low, sums[p]));
    }
    float *out = call->out + row * stride + channel;
    SMITH_UNROLL for (int p = 0; p < pixels; p++, out += stride) vec_store(out, sums[p]);
}

/* How a vector of outputs finds its inputs: each its own, several groups, or one. */
enum { OWN, GROUPS, GROUP };

/* In each lane, the channel of that lane's group that `places` names, which is its `member`. */
SMITH_INLINE vec read_pixel(int kind, const float *channels, int64_t member, vec_int places) {
    if (kind == GROUP) return vec_splat(channels[member]);
    return kind == OWN ? vec_load(channels) : vec_pick(vec_load(channels), places);
}

SMITH_INLINE vec_int first_members(int64_t share) {
    vec_int places;
    SMITH_UNROLL for (int lane = 0; lane < LANES; lane++) places[lane] = lane;
    return places & -(int32_t)share;
}

/* A run of pixels under a square kernel whose size and stride are constants. Only its first and
 * last `size`/2 columns may be padding. */
SMITH_INLINE void convolve_run(int kind, int size, int stride, int pixels,
                               const smith_depthwise_call *call, const float *const *lines,
                               int64_t x, int64_t row) {
    const int reach = (pixels - 1) * stride + size;
    const int64_t channels = call->window.channels, start = -x, end = call->window.input[2] - x;
    const int64_t share = kind == OWN ? 1 : call->share, tap = share * channels;
    const int64_t pitch = call->window.pitch;
    const float *bias = call->epilogue.bias ? call->epilogue.bias : call->zeros;
    const smith_depthwise_call copy = *call; /* Which no store can change. */
    for (int64_t next = 0; next < channels; next += LANES) {
        const int64_t channel = size_min(next, channels - LANES); /* The last may overlap. */
        vec sums[LONG_RUN];
        SMITH_UNROLL for (int p = 0; p < pixels; p++) sums[p] = vec_load(bias + channel);
        const float *line_weights = copy.weights + channel;
        _Pragma("GCC unroll 1") for (int y = 0; y < size; y++, line_weights += size * tap) {
            const float *weights = line_weights;
            vec_int places = first_members(share);
            for (int64_t member = 0; lines[y] && member < share; member++, places += 1) {
                vec factors[7];
                SMITH_UNROLL for (int k = 0; k < size; k++) factors[k] = vec_load(weights + k * tap);
                weights += channels;
                /* As a number, since padding lies outside the image. */
                uintptr_t source = (uintptr_t)lines[y] + (x * pitch + channel) * sizeof(float);
                SMITH_UNROLL for (int i = 0; i < reach; i++, source += pitch * sizeof(float)) {
                    __asm__("" : "+r"(source)); /* Or each address is kept, on the stack. */
                    if ((i < size / 2 && i < start) || (i >= reach - size / 2 && i >= end)) continue;
                    const vec value = read_pixel(kind, (const float *)source, member, places);
                    SMITH_UNROLL for (int k = 0; k < size; k++)
                        if (i >= k && (i - k) % stride == 0 && (i - k) / stride < pixels)
                            sums[(i - k) / stride] += value * factors[k];
                }
            }
        }
        finish(&copy, pixels, sums, row, channel);
    }
}

SMITH_INLINE bool convolve_runs(int kind, int size, int stride, const smith_depthwise_call *call,
                                const float *const *lines, int64_t x, int64_t count, int64_t row) {
    if (call->window.kernel[2] != size || call->window.strides[2] != stride) return false;
    int64_t done = 0;
    for (; done + LONG_RUN <= count; done += LONG_RUN)
        convolve_run(kind, size, stride, LONG_RUN, call, lines, x + done * stride, row + done);
    /* A lone pixel waits on each of its additions, so the usual kernel takes the rest at once. */
    SMITH_UNROLL for (int pixels = LONG_RUN - 1; pixels; pixels--) {
        if (pixels != 1 && pixels != RUN && (kind != OWN || size != 3 || stride != 1)) continue;
        for (; done + pixels <= count; done += pixels)
            convolve_run(kind, size, stride, pixels, call, lines, x + done * stride, row + done);
    }
    return true;
}

static bool convolve_common_shapes(const smith_depthwise_call *call, const float *const *lines,
                                   int64_t x, int64_t count, int64_t row) {
    const smith_window *window = &call->window;
    const int64_t size = window->kernel[2], stride = window->strides[2];
    if (window->kernel[0] != 1 || window->kernel[1] != size || window->dilations[2] != 1) return false;
    if (x < -(size / 2) || x + (count - 1) * stride + size / 2 >= window->input[2]) return false;
#define RUNS(kind, size, stride) convolve_runs(kind, size, stride, call, lines, x, count, row)
    if (call->share == LANES) return RUNS(GROUP, 3, 1) || RUNS(GROUP, 3, 2);
    if (LANES > 4 && call->share > 1) return RUNS(GROUPS, 3, 1) || RUNS(GROUPS, 3, 2);
    return RUNS(OWN, 3, 1) || RUNS(OWN, 3, 2) || RUNS(OWN, 5, 1) || RUNS(OWN, 5, 2) || RUNS(OWN, 7, 1);
#undef RUNS
}

SMITH_INLINE vec combined(int combine, vec sum, vec value, vec weight) {
    if (combine == SMITH_MAXIMUM) return (vec)((vec_int)vec_max(value, sum) | (value != value));
    return combine == SMITH_SUM ? sum + value : sum + value * weight;
}

/* A run of pixels under any window. Padding is left out. */
SMITH_INLINE void combine_run(int combine, int pixels, const smith_depthwise_call *call,
                              const float *const *lines, int64_t x, int64_t row) {
    const smith_window *window = &call->window;
    const int64_t channels = window->channels, width = window->input[2], taps = window->kernel[2];
    const int64_t stride = window->strides[2], dilation = window->dilations[2];
    const int kind = combine == SMITH_GROUPED_SUM ? GROUPS : OWN;
    const int64_t share = kind == OWN ? 1 : call->share, reach = (pixels - 1) * stride;
    const int64_t first = size_ceil(size_max(-x - reach, 0), dilation);
    const int64_t last = size_min(size_ceil(width - x, dilation), taps);
    for (int64_t next = 0; next < channels; next += LANES) {
        const int64_t channel = size_min(next, channels - LANES); /* The last may overlap. */
        vec sums[LONG_RUN];
        SMITH_UNROLL for (int p = 0; p < pixels; p++)
            sums[p] = vec_splat(combine == SMITH_MAXIMUM ? -__builtin_inff() : 0);
        for (int64_t y = 0; y < window->kernel[0] * window->kernel[1]; y++)
            for (int64_t step = first * share; lines[y] && step < last * share; step++) {
                const int64_t at = x + step / share * dilation;
                const vec_int places = first_members(share) + (int32_t)(step % share);
                const vec weight = combine == SMITH_SUM || combine == SMITH_MAXIMUM
                                       ? (vec){0}
                                       : vec_load(call->weights + (y * taps * share + step) * channels + channel);
                const float *const line = lines[y] + channel;
#define COMBINE(p) \
    combined(combine, sums[p], read_pixel(kind, line + (at + p * stride) * window->pitch, 0, places), weight)
                if (__builtin_expect(at >= 0 && at + reach < width, 1)) {
                    SMITH_UNROLL for (int p = 0; p < pixels; p++) sums[p] = COMBINE(p);
                    continue;
                }
                SMITH_UNROLL for (int p = 0; p < pixels; p++)
                    if ((uint64_t)(at + p * stride) < (uint64_t)width) sums[p] = COMBINE(p);
#undef COMBINE
            }
        if (call->epilogue.bias)
            SMITH_UNROLL for (int p = 0; p < pixels; p++) sums[p] += vec_load(call->epilogue.bias + channel);
        finish(call, pixels, sums, row, channel);
    }
}

/* The last run overlaps the one before. */
SMITH_INLINE void combine_runs(int combine, const smith_depthwise_call *call,
                               const float *const *lines, int64_t x, int64_t count, int64_t row) {
    const int64_t stride = call->window.strides[2], run = count >= LONG_RUN ? LONG_RUN : 1;
    for (int64_t next = 0; next < count; next += run) {
        const int64_t done = size_min(next, count - run);
        if (run == 1) combine_run(combine, 1, call, lines, x + done * stride, row + done);
        else combine_run(combine, LONG_RUN, call, lines, x + done * stride, row + done);
    }
}

void smith_depthwise_line(const smith_depthwise_call *call, const float *const *lines, int64_t x,
                          int64_t count, int64_t row) {
    const int64_t stride = call->window.strides[2], left = x * stride - call->window.before[2];
    if (call->combine == SMITH_SUM) combine_runs(SMITH_SUM, call, lines, left, count, row);
    else if (call->combine == SMITH_MAXIMUM) combine_runs(SMITH_MAXIMUM, call, lines, left, count, row);
    else if (!convolve_common_shapes(call, lines, left, count, row)) {
        if (call->share > 1) combine_runs(SMITH_GROUPED_SUM, call, lines, left, count, row);
        else combine_runs(SMITH_WEIGHTED_SUM, call, lines, left, count, row);
    }
    smith_finish_block(&call->epilogue, row, count, 0, call->window.channels);
}

/* The unit of work is a segment of one line of the output. */
static void slide(const void *job, int64_t first, int64_t last, int thread) {
    const smith_depthwise_call *call = job;
    const smith_window *window = &call->window;
    const int64_t width = window->output[2], segments = size_ceil(width, SEGMENT);
    (void)thread;
    for (int64_t unit = first; unit < last; unit++) {
        const int64_t x = unit % segments * SEGMENT, count = size_min(SEGMENT, width - x);
        const int64_t row = unit / segments * width + x;
        const smith_pixel pixel = smith_pixel_at(window, row);
        const float *lines[SMITH_MOST_LINES], **line = lines;
        for (int64_t z = 0; z < window->kernel[0]; z++)
            for (int64_t y = 0; y < window->kernel[1]; y++)
                *line++ = smith_line(window, call->input, &pixel, z, y);
        smith_depthwise_line(call, lines, x, count, row);
    }
}

void smith_depthwise(smith_context *context, const smith_depthwise_call *call) {
    const smith_window *window = &call->window;
    const int64_t width = window->output[2];
    const int64_t lines = window->images * window->output[0] * window->output[1];
    const double cycles = (double)size_min(width, SEGMENT) * size_ceil(window->channels, LANES) *
                          (smith_volume(window->kernel) * (1 + call->share) / 2 + 4);
    smith_split(context, slide, call, lines * size_ceil(width, SEGMENT), cycles);
}
