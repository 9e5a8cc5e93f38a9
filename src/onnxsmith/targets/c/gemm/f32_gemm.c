#include "f32_gemm.h"

#include "microkernel.h"

static void multiply(const smith_pass *pass) {
    smith_block block = smith_block_with_panels(pass, pass->length);
    block.zeros = pass->call->padding;
    smith_multiply_block(&block);
}

const smith_microkernel smith_f32_gemm = {.multiply = multiply};
