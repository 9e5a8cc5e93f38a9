/* Every matrix product and direct convolution: [rows, depth] by packed [depth, columns].
 *
 * The driver cuts the result into cells, shares them among threads, and goes along the inner axis
 * in passes. The arithmetic is a microkernel's: see `microkernel.h`. Sizes and strides along the
 * depth count 32-bit words: a float, two 16-bit values or four bytes. */
#ifndef SMITH_GEMM_H
#define SMITH_GEMM_H

#include "epilogue.h"
#include "window.h"

typedef struct smith_microkernel smith_microkernel;

/* Integer sums never reach memory: a generated loop rescales each cell and stores the result. */
typedef struct {
    void (*rest)(const smith_value *values, int64_t row, int64_t row_end, int64_t first,
                 int64_t last, const int32_t *sums, int64_t stride);
    const smith_value *values;
} smith_finisher;

typedef struct {
    const smith_microkernel *kernel;
    const void *left;
    const void *weights, *parameters; /* As the microkernel's header says. */
    float *out, *scratch;
    int64_t out_stride;
    /* A product's groups lie one below the other in the result, a convolution's side by side. */
    int64_t groups, rows, depth, columns;
    int64_t left_strides[2]; /* Of a group, and of a product's row. */
    /* Only a convolution has these. Each of its taps reads `depth` words: a group's channels, or
     * those of several neighbouring pixels. Outside the image it reads `padding`. */
    smith_window window;
    const void *padding;
    smith_epilogue epilogue;
    smith_finisher finisher; /* In place of `out` and `epilogue`. */
} smith_gemm_call;

void smith_gemm(smith_context *context, const smith_gemm_call *call);

#endif
