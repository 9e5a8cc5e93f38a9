#include "qd16_gemm.h"

#include "qd16_tile.h"

static void prepare(smith_context *context, smith_gemm_call *call) {
    const smith_qd16_gemm_parameters *parameters = call->parameters;
    smith_narrow_rows(context, call, parameters->segment, parameters->factors);
}

static void adjust(const smith_gemm_call *call, smith_blocking *blocking) {
    const smith_qd16_gemm_parameters *parameters = call->parameters;
    smith_block_by_segments(parameters->segment, blocking);
}

static void multiply(const smith_pass *pass) {
    const smith_block block = smith_block_with_panels(pass, pass->length);
    smith_multiply_narrow_block(&block);
}

const smith_microkernel smith_qd16_gemm = {prepare, adjust, multiply};
