/* Unsigned by signed bytes on x86 without VNNI, exactly. The weights are those of `qx8_gemm.h`.
 *
 * There bytes multiply twice as fast as int16 values, but only into int16 sums. Over a run of
 * four words, each such sum is of eight products, and by Cauchy and Schwarz it is at most the
 * norm of its eight inputs times that of its positive, or of its negative, weights. The kernel
 * measures the inputs, and takes a slower way for the few runs that might overflow. */
#ifndef SMITH_QU8_GEMM_MADDUBS_H
#define SMITH_QU8_GEMM_MADDUBS_H

#include "gemm.h"

typedef struct {
    const uint8_t *limits; /* The greatest energy that is safe with each run of each panel. */
    bool safe_pairs;       /* Whether two neighbouring products fit int16 whatever the input. */
} smith_qu8_gemm_maddubs_parameters;

extern const smith_microkernel smith_qu8_gemm_maddubs;

#endif
