/* Bytes by signed bytes, exactly, four to a word. The left ones are signed as SMITH_BYTE_DOT says.
 * The weights are panels of words: see `integer_tile.h`. */
#ifndef SMITH_QX8_GEMM_H
#define SMITH_QX8_GEMM_H

#include "gemm.h"

extern const smith_microkernel smith_qx8_gemm;

#endif
