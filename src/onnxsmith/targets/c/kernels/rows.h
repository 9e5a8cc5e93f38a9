/* Softmax and normalisation along the rows of a matrix. */
#ifndef SMITH_ROWS_H
#define SMITH_ROWS_H

#include "runtime.h"

typedef struct {
    const float *input;
    float *out;
    int64_t rows, columns, input_stride;
    /* For normalisation alone. Scale and bias may be NULL. */
    const float *scale, *bias;
    float epsilon;
    bool centres;
} smith_rows_call;

void smith_softmax(smith_context *context, const smith_rows_call *call);
void smith_log_softmax(smith_context *context, const smith_rows_call *call);
void smith_normalise(smith_context *context, const smith_rows_call *call);

#endif
