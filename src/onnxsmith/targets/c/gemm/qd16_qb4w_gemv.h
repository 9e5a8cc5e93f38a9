/* A few rows of floats, which each call rounds to int16, by the 4-bit codes of `f32_qw_gemm.h`.
 *
 * Unpacking nibbles to floats takes longer than reading them from memory. Here two at a time are
 * masked out of a word and multiplied as they are. `qd16_qw_gemm.h` hands its calls over. */
#ifndef SMITH_QD16_QB4W_GEMV_H
#define SMITH_QD16_QB4W_GEMV_H

#include "f32_qw_gemm.h"

/* Rounds the rows into `scratch`, which has a word for each value, and has the call use this
 * microkernel. If the codes or the numbers do not suit, it changes nothing and returns false. */
bool smith_prepare_qb4w_gemv(smith_gemm_call *call);

#endif
