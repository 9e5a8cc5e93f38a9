/* Where a sliding window reads, in channels-last images with three spatial axes. */
#ifndef SMITH_WINDOW_H
#define SMITH_WINDOW_H

#include "runtime.h"

typedef struct {
    int64_t images, channels;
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
    return input + line * window->input[2] * window->channels;
}

#endif
