/* Floats by floats, which are [groups, panels, taps*depth, PANEL]. */
#ifndef SMITH_F32_GEMM_H
#define SMITH_F32_GEMM_H

#include "gemm.h"

extern const smith_microkernel smith_f32_gemm;

#endif
