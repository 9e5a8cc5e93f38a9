/* Doubles by doubles, which are [groups, panels, depth, PANEL/2]. A double is two words, along the
 * depth and along the columns. There is no epilogue. */
#ifndef SMITH_F64_GEMM_H
#define SMITH_F64_GEMM_H

#include "gemm.h"

extern const smith_microkernel smith_f64_gemm;

#endif
