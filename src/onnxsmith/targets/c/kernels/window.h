/* Where a sliding window reads, in channels-last images with three spatial axes. */
#ifndef SMITH_WINDOW_H
#define SMITH_WINDOW_H

#include "runtime.h"

typedef struct {
    int64_t images, channels;
    int64_t pitch; /* From pixel to pixel. It is more than `channels` in a band of a wider image. */
    int64_t input[3], output[3], kernel[3], strides[3], dilations[3], before[3];
} smith_window;

SMITH_INLINE int64_t smith_volume(const int64_t sizes[3]) { return sizes[0] * sizes[1] * sizes[2]; }

/* One output pixel, counted through all images. */
typedef struct {
    int64_t image, at[3];
} smith_pixel;

SMITH_INLINE smith_pixel smith_pixel_at(const smith_window *window, int64_t index) {
    smith_pixel pixel;
    for (int axis = 2; axis >= 0; index /= window->output[axis--])
        pixel.at[axis] = index % window->output[axis];
    pixel.image = index;
    return pixel;
}

/* Moves along the last axis, at most to the start of the next line. */
SMITH_INLINE void smith_advance(const smith_window *window, smith_pixel *pixel, int64_t count) {
    pixel->at[2] += count;
    for (int axis = 2; axis >= 0 && pixel->at[axis] == window->output[axis]; axis--) {
        pixel->at[axis] = 0;
        ++*(axis ? &pixel->at[axis - 1] : &pixel->image);
    }
}

SMITH_INLINE int64_t smith_source(const smith_window *window, const smith_pixel *pixel, int axis,
                                  int64_t tap) {
    return pixel->at[axis] * window->strides[axis] + tap * window->dilations[axis] -
           window->before[axis];
}

/* The line of the input that one line of the kernel reads, or NULL if that is padding. */
SMITH_INLINE const float *smith_line(const smith_window *window, const float *input,
                                     const smith_pixel *pixel, int64_t tap_z, int64_t tap_y) {
    const int64_t z = smith_source(window, pixel, 0, tap_z);
    const int64_t y = smith_source(window, pixel, 1, tap_y);
    if (z < 0 || z >= window->input[0] || y < 0 || y >= window->input[1]) return NULL;
    const int64_t line = (pixel->image * window->input[0] + z) * window->input[1] + y;
    return input + line * window->input[2] * window->pitch;
}

/* Fills [taps][rows] with what each tap reads for each of a run of output pixels. */
SMITH_INLINE void smith_point_at_pixels(const smith_window *window, const float *input,
                                        const float *padding, int64_t row, int64_t rows,
                                        int64_t first_tap, int64_t taps, const float **table) {
    const int64_t *kernel = window->kernel, stride = window->strides[2];
    const int64_t pitch = window->pitch, width = window->input[2];
    const int64_t first_line = first_tap / kernel[2];
    const int64_t first[3] = {first_line / kernel[1], first_line % kernel[1], first_tap % kernel[2]};
    smith_pixel pixel = smith_pixel_at(window, row);
    for (int64_t done = 0, run; done < rows; done += run) {
        run = size_min(rows - done, window->output[2] - pixel.at[2]);
        int64_t tap_z = first[0], tap_y = first[1], tap_x = first[2];
        for (int64_t tap = 0; tap < taps; tap++) {
            const float *line = smith_line(window, input, &pixel, tap_z, tap_y);
            const float **to = table + tap * rows + done;
            const int64_t x = smith_source(window, &pixel, 2, tap_x);
            int64_t start = 0, end = line ? run : 0;
            while (start < end && x + start * stride < 0) start++;
            while (start < end && x + (end - 1) * stride >= width) end--;
            for (int64_t i = 0; i < start; i++) to[i] = padding;
            for (int64_t i = start; i < end; i++) to[i] = line + (x + i * stride) * pitch;
            for (int64_t i = end; i < run; i++) to[i] = padding;
            if (++tap_x == kernel[2] && (tap_x = 0, ++tap_y == kernel[1])) tap_y = 0, tap_z++;
        }
        smith_advance(window, &pixel, run);
    }
}

#endif
