/* What happens to a kernel's result, a matrix, before it leaves the cache. */
#ifndef SMITH_EPILOGUE_H
#define SMITH_EPILOGUE_H

#include "runtime.h"

/* The parts apply in this order; all but `rest` while the result is still in registers. */
typedef struct {
    const float *bias;     /* One for each column. */
    const float *residual; /* Another matrix. */
    int64_t residual_stride;
    bool clamps;
    float low, high;
    smith_loop rest; /* Rewrites a block of the result in place. */
    const smith_value *values;
} smith_epilogue;

/* The in-register parts for the block that starts at this row and column. */
SMITH_INLINE smith_epilogue smith_epilogue_at(const smith_epilogue *whole, int64_t row,
                                              int64_t column) {
    smith_epilogue part = *whole;
    if (part.bias) part.bias += column;
    if (part.residual) part.residual += row * part.residual_stride + column;
    return part;
}

SMITH_INLINE float smith_finish(const smith_epilogue *epilogue, float sum, int64_t row,
                                int64_t column) {
    if (epilogue->bias) sum += epilogue->bias[column];
    if (epilogue->residual) sum += epilogue->residual[row * epilogue->residual_stride + column];
    if (!epilogue->clamps) return sum;
    return sum < epilogue->low ? epilogue->low : sum > epilogue->high ? epilogue->high : sum;
}

SMITH_INLINE void smith_finish_block(const smith_epilogue *epilogue, int64_t row, int64_t rows,
                                     int64_t column, int64_t columns) {
    if (epilogue->rest) epilogue->rest(epilogue->values, row, row + rows, column, column + columns);
}

#endif
