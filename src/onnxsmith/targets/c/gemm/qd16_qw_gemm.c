#include "qd16_qw_gemm.h"

#include "qd16_qb4w_gemv.h"
#include "qd16_tile.h"
#include "weight_codes.h"

enum { LEAST_ROWS = 8 };

static void prepare(smith_context *context, smith_gemm_call *call) {
    const smith_codes *codes = call->parameters;
    smith_gemm_call narrow = *call;
    if (call->rows < LEAST_ROWS) {
        if (!smith_prepare_qb4w_gemv(call)) call->kernel = &smith_f32_qw_gemm;
    } else if (smith_narrow_rows(context, &narrow, codes->segment, NULL)) {
        *call = narrow;
    } else {
        call->kernel = &smith_f32_qw_gemm;
    }
}

static void adjust(const smith_gemm_call *call, smith_blocking *blocking) {
    smith_block_by_segments(((const smith_codes *)call->parameters)->segment, blocking);
    blocking->least_rows = UNPACKING_ROWS;
}

/* Turns a panel of `segment` rows of floats into one of words, in place. */
static void narrow_panel(float *panel, int64_t segment) {
    vec squares[4][TILE_VECTORS] = {{{0}}}, scales[TILE_VECTORS], units[TILE_VECTORS];
    for (int64_t k = 0; k < segment; k += 4)
        SMITH_UNROLL for (int i = 0; i < 4; i++)
            SMITH_UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
                const vec value = vec_load(panel + (k + i) * PANEL + v * LANES);
                squares[i][v] += value * value;
            }
    SMITH_UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
        const vec sum = (squares[0][v] + squares[1][v]) + (squares[2][v] + squares[3][v]);
        for (int lane = 0; lane < LANES; lane++)
            units[v][lane] = __builtin_sqrtf(sum[lane]) * (1 / ROW_NORM);
        scales[v] = vec_select(sum > 0, 1 / units[v], (vec){0});
    }
    float *to = panel;
    for (int64_t k = 0; k < segment; k += 2 * LANES)
        for (const float *from = panel + k * PANEL; from < panel + (k + LANES) * PANEL;)
            SMITH_UNROLL for (int v = 0; v < TILE_VECTORS; v++, from += LANES, to += LANES)
                store_words((int32_t *)to, vec_narrow_pairs(vec_load(from) * scales[v],
                                                            vec_load(from + LANES * PANEL) * scales[v]));
    SMITH_UNROLL for (int v = 0; v < TILE_VECTORS; v++) vec_store(to + v * LANES, units[v]);
}

static void multiply(const smith_pass *pass) {
    const smith_codes *codes = pass->call->parameters;
    const int64_t segment = codes->segment, k = pass->start / pass->block.depth * segment;
    const int64_t count = size_min(segment, codes->depth - k);
    _Alignas(64) float panel[UNPACKED_DEPTH * PANEL];
    smith_block block = pass->block;
    block.panels = panel;
    for (int64_t column = 0; column < pass->block.columns; column += PANEL) {
        smith_unpack_panel(pass->call, k, k + count, pass->column + column, panel);
        __builtin_memset(panel + count * PANEL, 0, (size_t)(segment - count) * PANEL * sizeof *panel);
        narrow_panel(panel, segment);
        smith_foresee_codes(pass->call, &block, k, k + count, pass->column, column, pass->block.columns);
        block.columns = size_min(PANEL, pass->block.columns - column);
        block.out = pass->block.out + column;
        block.epilogue = smith_epilogue_at(&pass->block.epilogue, 0, column);
        smith_multiply_narrow_block(&block);
    }
}

const smith_microkernel smith_qd16_qw_gemm = {prepare, adjust, multiply};
