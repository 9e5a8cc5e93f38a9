/* int16 by signed bytes, exactly, for machines that multiply no bytes but widen them as they load.
 * The weights lie as those of `qs16_gemm.h` do, in half the room. A product's rows are dense, and
 * its `scratch` is as large as they are. */
#ifndef SMITH_QS16_QW8_GEMM_H
#define SMITH_QS16_QW8_GEMM_H

#include "gemm.h"

extern const smith_microkernel smith_qs16_qw8_gemm;

#endif
