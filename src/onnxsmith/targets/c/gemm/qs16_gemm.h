/* int16 by int16, exactly, two to a word. The weights are panels of words: see `integer_tile.h`. */
#ifndef SMITH_QS16_GEMM_H
#define SMITH_QS16_GEMM_H

#include "gemm.h"

extern const smith_microkernel smith_qs16_gemm;

#endif
