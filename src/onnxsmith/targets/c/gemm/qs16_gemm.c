#include "qs16_gemm.h"

#include "integer_tile.h"

#define multiply_tile(...) smith_integer_tile(INT16_PAIRS, __VA_ARGS__)
SMITH_DEFINE_TILES(tiles);

static void multiply(const smith_pass *pass) { smith_multiply_integers(pass, tiles); }

const smith_microkernel smith_qs16_gemm = {.multiply = multiply};
