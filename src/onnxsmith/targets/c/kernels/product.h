/* Matrix products: [matrices, rows, depth] by packed [matrices, depth, columns]. */
#ifndef SMITH_PRODUCT_H
#define SMITH_PRODUCT_H

#include "epilogue.h"

typedef struct {
    const float *left, *panels;
    float *out;
    int64_t matrices, rows, depth, columns;
    int64_t left_strides[2]; /* Of a matrix and of a row. */
    smith_epilogue epilogue;
} smith_product_call;

void smith_product(smith_context *context, const smith_product_call *call);

#endif
