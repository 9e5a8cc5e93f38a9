/* Discrete Fourier transforms of any length, a row at a time. */
#ifndef SMITH_FOURIER_H
#define SMITH_FOURIER_H

#include "runtime.h"

typedef struct {
    const float *real, *imaginary; /* [rows, length], as if zeros followed. The second may be NULL. */
    const float *roots;            /* [size, 2]: the powers of the first root of unity. */
    float *out;                    /* [rows, count, 2] */
    float *scratch;                /* [2, points, 2] */
    int32_t rows, length, size, count;
    int32_t points; /* `size`; or half of it, to take two real samples as one complex number. */
} smith_fourier_call;

void smith_fourier(smith_context *context, const smith_fourier_call *call);

#endif
