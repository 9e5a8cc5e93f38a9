/* Copies matrices of 32-bit elements, transposed. */
#ifndef SMITH_PERMUTE_H
#define SMITH_PERMUTE_H

#include "runtime.h"

enum { SMITH_PERMUTE_AXES = 3 };

/* `input` is dense along its columns, and `out` along those rows. The other axes count matrices. */
typedef struct {
    const void *input;
    void *out;
    int64_t rows, columns, input_stride, out_stride;
    int64_t counts[SMITH_PERMUTE_AXES], input_steps[SMITH_PERMUTE_AXES], out_steps[SMITH_PERMUTE_AXES];
} smith_permute_call;

void smith_permute(smith_context *context, const smith_permute_call *call);

#endif
