#include "qs16_qw8_gemm.h"

#include "integer_tile.h"

#define multiply_tile(...) smith_integer_tile(WIDENED_PAIRS, __VA_ARGS__)
SMITH_DEFINE_TILES(tiles);

static void multiply(const smith_pass *pass) {
    const int64_t words = smith_round_up(pass->length, RUN_WORDS);
    const int64_t panel = pass->group * size_ceil(pass->call->columns, PANEL) + pass->column / PANEL;
    smith_block block = pass->block;
    block.panel_stride = words * PANEL / 2;
    block.panels = (const float *)pass->call->weights + (panel * words + pass->start) * PANEL / 2;
    block.columns = smith_round_up(block.columns, LANES); /* The stage has room. */
    smith_multiply_tiles(&block, tiles);
}

const smith_microkernel smith_qs16_qw8_gemm = {.multiply = multiply};
