#include "qs16_qw8_gemm.h"

#include "integer_tile.h"

/* An engine spends an instruction on each address that is not a pointer plus a constant. So the
 * rows of a wide product are first interleaved word by word, in bands that one pointer reads. */
enum { BAND = 4, LEAST_WORDS = 16, LEAST_PANELS = 4 };

#define multiply_tile(...) smith_integer_tile(WIDENED_PAIRS, __VA_ARGS__)
SMITH_DEFINE_TILES(tiles);

/* A whole panel, for which the stage has room. */
SMITH_INLINE void multiply_band(const float *band, ptrdiff_t depth, const float *panel, int32_t *out,
                                ptrdiff_t stride) {
    vec_int sums[TILE_ROWS][TILE_VECTORS] = {{{0}}};
    const float *const end = panel + depth * PANEL / 2;
    do {
        SMITH_KEEP_COUNTERS(band, panel);
        const float *const left[TILE_ROWS] = {band, band + 1, band + 2, band + 3};
        smith_dot_step(WIDENED_PAIRS, BAND, TILE_VECTORS, sums, left, 0, panel);
        band += BAND, panel += PANEL / 2;
    } while (panel != end);
    SMITH_UNROLL for (int r = 0; r < BAND; r++)
        SMITH_UNROLL for (int v = 0; v < TILE_VECTORS; v++)
            store_words(out + r * stride + v * LANES, sums[r][v]);
}

static smith_block block_of(const smith_pass *pass) {
    const int64_t words = smith_round_up(pass->length, RUN_WORDS);
    const int64_t panel = pass->group * size_ceil(pass->call->columns, PANEL) + pass->column / PANEL;
    smith_block block = pass->block;
    block.panel_stride = words * PANEL / 2;
    block.panels = (const float *)pass->call->weights + (panel * words + pass->start) * PANEL / 2;
    block.columns = smith_round_up(block.columns, LANES); /* The stage has room. */
    return block;
}

static void multiply(const smith_pass *pass) {
    const smith_block block = block_of(pass);
    smith_multiply_tiles(&block, tiles);
}

/* An integer product is one pass. */
static void multiply_bands(const smith_pass *pass) {
    smith_block block = block_of(pass);
    const ptrdiff_t banded = block.rows - block.rows % BAND, stride = block.out_stride;
    const float *panel = block.panels;
    for (ptrdiff_t column = 0; column < block.columns; column += PANEL, panel += block.panel_stride)
        for (ptrdiff_t row = 0; row < banded; row += BAND)
            multiply_band(block.table[row], block.depth, panel,
                          (int32_t *)block.out + row * stride + column, stride);
    block.table += banded, block.out += banded * stride, block.rows -= banded;
    if (block.rows) smith_multiply_tiles(&block, tiles);
}

static void keep_bands_whole(const smith_gemm_call *call, smith_blocking *blocking) {
    (void)call;
    blocking->row_unit = BAND;
}

/* Words are never read as floats, whose NaNs a copy may change. */
static void interleave(float *band, const float *rows, ptrdiff_t depth) {
    ptrdiff_t k = 0;
    for (; k + LANES <= depth; k += LANES) {
        vec_int words[BAND];
        SMITH_UNROLL for (int r = 0; r < BAND; r++) words[r] = load_words(rows + r * depth + k);
        SMITH_UNROLL for (int i = 0; i < LANES; i++)
            store_words((int32_t *)band + (k + i) * BAND,
                        (vec_int){words[0][i], words[1][i], words[2][i], words[3][i]});
    }
    for (; k < depth; k++)
        for (int r = 0; r < BAND; r++)
            __builtin_memcpy(band + k * BAND + r, rows + r * depth + k, sizeof *band);
}

/* A band takes the place of its rows. Those that fill none stay as they are. */
static void prepare(smith_context *context, smith_gemm_call *call) {
    static const smith_microkernel banded = {NULL, keep_bands_whole, multiply_bands};
    const ptrdiff_t rows = call->rows, depth = call->depth, rest = rows % BAND;
    (void)context;
    if (call->padding || rows < BAND || depth < LEAST_WORDS || call->columns < LEAST_PANELS * PANEL)
        return;
    const float *from = call->left;
    float *to = call->scratch;
    for (int64_t group = 0; group < call->groups; group++, from += rows * depth, to += rows * depth) {
        for (ptrdiff_t row = 0; row < rows - rest; row += BAND)
            interleave(to + row * depth, from + row * depth, depth);
        const ptrdiff_t done = (rows - rest) * depth;
        __builtin_memcpy(to + done, from + done, (size_t)(rest * depth) * sizeof *to);
    }
    call->left = call->scratch, call->kernel = &banded;
}

const smith_microkernel smith_qs16_qw8_gemm = {.prepare = prepare, .multiply = multiply};
