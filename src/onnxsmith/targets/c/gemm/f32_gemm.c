#include "f32_gemm.h"

#include "microkernel.h"

static void multiply(const smith_pass *pass) {
    const smith_block block = smith_block_with_panels(pass, pass->length);
    smith_multiply_block(&block);
}

const smith_microkernel smith_f32_gemm = {.multiply = multiply};
