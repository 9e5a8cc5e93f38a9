#include "qx8_gemm.h"

#include "integer_tile.h"

#if !SMITH_MADDUBS
#define multiply_tile(...) smith_integer_tile(BYTES, __VA_ARGS__)
SMITH_DEFINE_TILES(tiles);

static void multiply(const smith_pass *pass) { smith_multiply_integers(pass, tiles); }

const smith_microkernel smith_qx8_gemm = {.multiply = multiply};
#endif
