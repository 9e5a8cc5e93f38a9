/* The weights of `f32_qw_gemm.h` with the arithmetic of `qd16_tile.h`.
 *
 * Each panel is unpacked and rounded once for all the rows of a cell, which moves a product far
 * less than quantising its weights did. Few rows go to `qd16_qb4w_gemv.h` if they can. Otherwise
 * they stay floats, as do numbers that do not scale safely. */
#ifndef SMITH_QD16_QW_GEMM_H
#define SMITH_QD16_QW_GEMM_H

#include "f32_qw_gemm.h"

typedef smith_f32_qw_gemm_parameters smith_qd16_qw_gemm_parameters;

extern const smith_microkernel smith_qd16_qw_gemm;

#endif
