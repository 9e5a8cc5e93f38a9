/* Depthwise convolution of int16 values, exactly. It is one group, in which column `c` reads only
 * channel `c`. The weights are [taps, vectors, 2, LANES] words: (even, 0) and (0, odd). */
#ifndef SMITH_QS16_DWCONV_H
#define SMITH_QS16_DWCONV_H

#include "gemm.h"

extern const smith_microkernel smith_qs16_dwconv;

#endif
