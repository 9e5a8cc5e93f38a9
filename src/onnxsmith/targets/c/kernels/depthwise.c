#include "depthwise.h"

#include "vector.h"

/* Neighbouring output pixels that are computed together, sharing their loads. */
enum { RUN = 4, LONG_RUN = 7, SEGMENT = 8 * RUN * LONG_RUN };

SMITH_INLINE void finish(const smith_depthwise_call *call, int pixels, vec *sums, int64_t row,
                         int64_t channel) {
    const smith_epilogue *epilogue = &call->epilogue;
    const int64_t channels = call->window.channels;
    if (epilogue->residual)
        SMITH_UNROLL for (int p = 0; p < pixels; p++)
            sums[p] += vec_load(epilogue->residual + (row + p) * epilogue->residual_stride + channel);
    if (epilogue->clamps) {
        const vec low = vec_splat(epilogue->low), high = vec_splat(epilogue->high);
        SMITH_UNROLL for (int p = 0; p < pixels; p++) sums[p] = vec_min(high, vec_max(low, sums[p]));
    }
    float *out = call->out + row * channels + channel;
    SMITH_UNROLL for (int p = 0; p < pixels; p++, out += channels) vec_store(out, sums[p]);
}

SMITH_INLINE const float *source_pixel(const smith_depthwise_call *call, const float *line,
                                       int64_t x) {
    const bool inside = line && x >= 0 && x < call->window.input[2];
    return inside ? line + x * call->window.channels : call->padding;
}

/* A run of pixels under a square kernel whose size and stride are constants. Only its first and
 * last `size`/2 columns may be padding. */
SMITH_INLINE void convolve_run(int size, int stride, int pixels, const smith_depthwise_call *call,
                               const float *const *lines, int64_t x, int64_t row) {
    const int reach = (pixels - 1) * stride + size;
    const int64_t channels = call->window.channels, start = -x, end = call->window.input[2] - x;
    const float *bias = call->epilogue.bias ? call->epilogue.bias : call->padding;
    const smith_depthwise_call copy = *call; /* Which no store can change. */
    for (int64_t next = 0; next < channels; next += LANES) {
        const int64_t channel = size_min(next, channels - LANES); /* The last may overlap. */
        vec sums[LONG_RUN];
        SMITH_UNROLL for (int p = 0; p < pixels; p++) sums[p] = vec_load(bias + channel);
        const float *weights = copy.weights + channel;
        _Pragma("GCC unroll 1") for (int y = 0; y < size; y++, weights += size * channels) {
            if (!lines[y]) continue;
            vec factors[7];
            SMITH_UNROLL for (int k = 0; k < size; k++) factors[k] = vec_load(weights + k * channels);
            /* As a number, since padding lies outside the image. */
            uintptr_t source = (uintptr_t)lines[y] + (x * channels + channel) * sizeof(float);
            SMITH_UNROLL for (int i = 0; i < reach; i++, source += channels * sizeof(float)) {
                __asm__("" : "+r"(source)); /* Or each address is kept, on the stack. */
                if ((i < size / 2 && i < start) || (i >= reach - size / 2 && i >= end)) continue;
                const vec value = vec_load((const float *)source);
                SMITH_UNROLL for (int k = 0; k < size; k++)
                    if (i >= k && (i - k) % stride == 0 && (i - k) / stride < pixels)
                        sums[(i - k) / stride] += value * factors[k];
            }
        }
        finish(&copy, pixels, sums, row, channel);
    }
}

/* Returns how many of the pixels it did. */
SMITH_INLINE int64_t convolve_runs(int size, int stride, const smith_depthwise_call *call,
                                   const float *const *lines, int64_t x, int64_t count,
                                   int64_t row) {
    int64_t done = 0;
    for (; done + LONG_RUN <= count; done += LONG_RUN)
        convolve_run(size, stride, LONG_RUN, call, lines, x + done * stride, row + done);
    /* A lone pixel waits on each of its additions, so the usual kernel takes the rest at once. */
    SMITH_UNROLL for (int pixels = LONG_RUN - 1; pixels; pixels--) {
        if (pixels != 1 && pixels != RUN && (size != 3 || stride != 1 || LANES == 1)) continue;
        for (; done + pixels <= count; done += pixels)
            convolve_run(size, stride, pixels, call, lines, x + done * stride, row + done);
    }
    return done;
}

static int64_t convolve_common_shapes(const smith_depthwise_call *call, const float *const *lines,
                                      int64_t x, int64_t count, int64_t row) {
    const smith_window *window = &call->window;
    const int64_t size = window->kernel[2], stride = window->strides[2];
    if (call->combine != SMITH_WEIGHTED_SUM || window->channels < LANES) return 0;
    if (window->kernel[0] != 1 || window->kernel[1] != size || window->dilations[2] != 1) return 0;
    if (x < -(size / 2) || x + (count - 1) * stride + size / 2 >= window->input[2]) return 0;
    if (size == 3 && stride == 1) return convolve_runs(3, 1, call, lines, x, count, row);
    if (size == 3 && stride == 2) return convolve_runs(3, 2, call, lines, x, count, row);
    if (LANES == 1) return 0; /* Flash is scarcer than time. */
    if (size == 5 && stride == 1) return convolve_runs(5, 1, call, lines, x, count, row);
    if (size == 5 && stride == 2) return convolve_runs(5, 2, call, lines, x, count, row);
    if (size == 7 && stride == 1) return convolve_runs(7, 1, call, lines, x, count, row);
    return 0;
}

SMITH_INLINE void combine_vectors(int combine, int vectors, const smith_depthwise_call *call,
                                  const float *const *sources, int64_t taps, int64_t row,
                                  int64_t channel) {
    const float *bias = call->epilogue.bias;
    vec sums[RUN];
    vec_int unordered[RUN];
    SMITH_UNROLL for (int v = 0; v < vectors; v++) {
        sums[v] = vec_splat(combine == SMITH_MAXIMUM ? -__builtin_inff() : 0);
        unordered[v] = (vec_int){0};
    }
    for (int64_t tap = 0; tap < taps; tap++)
        SMITH_UNROLL for (int v = 0; v < vectors; v++) {
            const int64_t at = channel + v * LANES;
            const vec value = vec_load(sources[tap] + at);
            if (combine == SMITH_WEIGHTED_SUM)
                sums[v] += value * vec_load(call->weights + tap * call->window.channels + at);
            else if (combine == SMITH_SUM) sums[v] += value;
            else sums[v] = vec_max(value, sums[v]), unordered[v] |= value != value;
        }
    SMITH_UNROLL for (int v = 0; v < vectors; v++) {
        sums[v] = (vec)((vec_int)sums[v] | unordered[v]);
        if (bias) sums[v] += vec_load(bias + channel + v * LANES);
        finish(call, 1, &sums[v], row, channel + v * LANES);
    }
}

SMITH_INLINE void combine_pixel(int combine, const smith_depthwise_call *call,
                                const float *const *sources, int64_t taps, int64_t row) {
    const int64_t channels = call->window.channels;
    int64_t channel = 0;
    for (; channel + RUN * LANES <= channels; channel += RUN * LANES)
        combine_vectors(combine, RUN, call, sources, taps, row, channel);
    for (; channel < channels && channels >= LANES; channel += LANES)
        combine_vectors(combine, 1, call, sources, taps, row, size_min(channel, channels - LANES));
    for (; channel < channels; channel++) {
        float sum = combine == SMITH_MAXIMUM ? -__builtin_inff() : 0;
        for (int64_t tap = 0; tap < taps; tap++) {
            const float value = sources[tap][channel];
            if (combine == SMITH_WEIGHTED_SUM) sum += value * call->weights[tap * channels + channel];
            else if (combine == SMITH_SUM) sum += value;
            else if (value > sum || value != value) sum = value;
        }
        call->out[row * channels + channel] = smith_finish(&call->epilogue, sum, row, channel);
    }
}

static void combine_any_shape(const smith_depthwise_call *call, const float *const *lines,
                              int64_t x, int64_t row) {
    const smith_window *window = &call->window;
    const float *sources[SMITH_MOST_TAPS];
    int64_t taps = 0;
    for (int64_t line = 0; line < window->kernel[0] * window->kernel[1]; line++)
        for (int64_t tap = 0; tap < window->kernel[2]; tap++)
            sources[taps++] = source_pixel(call, lines[line], x + tap * window->dilations[2]);
    if (call->combine == SMITH_SUM) combine_pixel(SMITH_SUM, call, sources, taps, row);
    else if (call->combine == SMITH_MAXIMUM) combine_pixel(SMITH_MAXIMUM, call, sources, taps, row);
    else combine_pixel(SMITH_WEIGHTED_SUM, call, sources, taps, row);
}

void smith_depthwise_line(const smith_depthwise_call *call, const float *const *lines, int64_t x,
                          int64_t count, int64_t row) {
    const int64_t stride = call->window.strides[2], left = x * stride - call->window.before[2];
    for (int64_t done = convolve_common_shapes(call, lines, left, count, row); done < count; done++)
        combine_any_shape(call, lines, left + done * stride, row + done);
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
        const float *lines[SMITH_MOST_TAPS], **line = lines;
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
                          (smith_volume(window->kernel) + 4);
    smith_split(context, slide, call, lines * size_ceil(width, SEGMENT), cycles);
}
