/* Floats that each call rounds to 16 bits, by weights that were: see `qd16_tile.h`. They are
 * [panels, taps, segments, words + 1, PANEL], and there is one group. */
#ifndef SMITH_QD16_GEMM_H
#define SMITH_QD16_GEMM_H

#include "gemm.h"

typedef struct {
    const float *factors; /* For each input channel, what its weights were divided by. */
    int64_t segment;
} smith_qd16_gemm_parameters;

extern const smith_microkernel smith_qd16_gemm;

#endif
