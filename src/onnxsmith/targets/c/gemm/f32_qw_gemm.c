#include "f32_qw_gemm.h"

#include "weight_codes.h"

enum {
    /* Up to here, unpacking again for each row is quicker than storing what is unpacked. */
    FEW_ROWS = 3,
    /* Sums of uncentred codes grow and lose bits, so the zero point is taken out this often. */
    LONGEST_RUN = 128,
    MOST_ROWS = 300,
};

typedef uint32_t vec_words __attribute__((vector_size(4 * SMITH_LANES)));

/* Calls `function` with the coding as a constant. */
#define FOR_CODING(coding, function, ...)                               \
    ((coding) == SMITH_UINT4     ? function(SMITH_UINT4, __VA_ARGS__)   \
     : (coding) == SMITH_INT8    ? function(SMITH_INT8, __VA_ARGS__)    \
     : (coding) == SMITH_FLOAT16 ? function(SMITH_FLOAT16, __VA_ARGS__) \
                                 : function(SMITH_BFLOAT16, __VA_ARGS__))

SMITH_INLINE bool is_integer(smith_coding coding) { return coding <= SMITH_INT8; }

static const uint32_t nibble_masks[] = {0xf, 0xf0, 0xf00, 0xf000, 0xf0000, 0xf00000, 0xf000000};

/* Masking a nibble where it lies saves a shift, and leaves it this many times too large. */
SMITH_INLINE float magnified(smith_coding coding, int place) {
    return coding == SMITH_UINT4 && place < 7 ? (float)(1 << 4 * place) : 1;
}

/* The magnified codes at one place in a row of words, from this column on. */
SMITH_INLINE vec decode(smith_coding coding, const uint32_t *row, int place, int64_t column,
                        const uint32_t *masks) {
    if (coding == SMITH_INT8) return widen_int8((const int8_t *)row + place * PANEL + column);
    if (coding == SMITH_FLOAT16)
        return widen_float16((const uint16_t *)row + place * PANEL + column);
    const vec_words words = (vec_words)vec_load((const float *)row + column);
    if (coding == SMITH_BFLOAT16) return (vec)(place ? words & 0xffff0000u : words << 16);
    const vec_words codes = place == 7 ? words >> 28 : words & masks[place];
    return __builtin_convertvector((vec_int)codes, vec);
}

/* Factors are scaled up to match the nibbles, never down, which could make them subnormal. */
#define NIBBLE_UNIT 0x1p24f

/* Returns the sum of the factors as they were. */
SMITH_INLINE float scale_for_nibbles(const float *left, int64_t count, float *scaled) {
    typedef float eight __attribute__((vector_size(32), aligned(4), may_alias));
    eight sum = {0}, ratios = {0};
    SMITH_UNROLL for (int at = 0; at < 8; at++) ratios[at] = NIBBLE_UNIT / magnified(SMITH_UINT4, at);
    for (int64_t k = 0; k < count; k += 8) {
        sum += *(const eight *)(left + k);
        *(eight *)(scaled + k) = *(const eight *)(left + k) * ratios;
    }
    return ((sum[0] + sum[1]) + (sum[2] + sum[3])) + ((sum[4] + sum[5]) + (sum[6] + sum[7]));
}

SMITH_INLINE float sum_of_fours(const float *left, int64_t count) {
    typedef float four __attribute__((vector_size(16), aligned(4), may_alias));
    four sum = {0};
    for (int64_t k = 0; k < count; k += 4) sum += *(const four *)(left + k);
    return (sum[0] + sum[1]) + (sum[2] + sum[3]);
}

/* totals += part of a row, times as much of a strip, all within one block. `words` move on. */
SMITH_INLINE void add_run(smith_coding coding, const smith_codes *codes, const float *left,
                          int64_t count, const uint32_t *words[ROW_PANELS], int64_t parameter,
                          vec totals[ROW_VECTORS]) {
    const int each = codes_in_word(coding);
    float scaled[LONGEST_RUN], left_sum = 0;
    if (coding == SMITH_UINT4) {
        left_sum = scale_for_nibbles(left, count, scaled);
        left = scaled;
    } else if (coding == SMITH_INT8 && (codes->zeros || codes->zero != 0)) {
        left_sum = sum_of_fours(left, count);
    }
    const float unit = coding == SMITH_UINT4 ? NIBBLE_UNIT : 1;
    const uint32_t *masks = nibble_masks;
    vec sums[ROW_VECTORS] = {{0}};
    for (const float *end = left + count; left < end; left += each) {
        SMITH_UNROLL for (int place = 0; place < each; place++) {
            const vec factor = vec_splat(left[place]);
            SMITH_UNROLL for (int v = 0; v < ROW_VECTORS; v++)
                sums[v] += factor * decode(coding, words[v / TILE_VECTORS], place,
                                           v % TILE_VECTORS * LANES, masks);
            /* Words and masks that are kept in registers would push the sums out. */
            __asm__("" : "+r"(masks));
            SMITH_UNROLL for (int p = 0; p < ROW_PANELS; p++) __asm__("" : "+r"(words[p]));
        }
        next_words(words);
    }
    SMITH_UNROLL for (int v = 0; v < ROW_VECTORS; v += 4) {
        vec zeros[4], scales[4];
        if (is_integer(coding)) {
            load_zeros(4, codes, parameter + v * LANES, zeros);
            load_scales(4, codes, parameter + v * LANES, scales);
        }
        SMITH_UNROLL for (int i = 0; i < 4; i++)
            totals[v + i] += is_integer(coding) ? (sums[v + i] * (1 / unit) - zeros[i] * left_sum) * scales[i]
                                                : sums[v + i];
    }
}

/* One row times one strip, unpacked in registers. It regroups the arithmetic, which is right only
 * for finite sums: on any other it writes nothing and returns false. */
SMITH_INLINE bool multiply_strip(smith_coding coding, const smith_gemm_call *call,
                                 const smith_block *block, int64_t column) {
    const smith_codes *codes = call->parameters;
    const float *left = block->table[0];
    vec totals[ROW_VECTORS];
    SMITH_UNROLL for (int v = 0; v < ROW_VECTORS; v++) totals[v] = (vec){0};
    const uint32_t *words[ROW_PANELS];
    SMITH_UNROLL for (int p = 0; p < ROW_PANELS; p++)
        words[p] = words_at(coding, call, column + p * PANEL, 0);
    int64_t parameter = parameter_at(codes, column, 0);
    for (int64_t k = 0; k < codes->depth; parameter += STRIP) {
        const int64_t end = size_min(k + codes->block, codes->depth);
        for (int64_t count; k < end; k += count) {
            count = size_min(LONGEST_RUN, end - k);
            add_run(coding, codes, left + k, count, words, parameter, totals);
        }
    }
    vec residue = {0};
    SMITH_UNROLL for (int v = 0; v < ROW_VECTORS; v++) residue += totals[v] * 0;
    if (vec_sum(residue) != 0) return false;
    store_row(block, totals);
    return true;
}

SMITH_INLINE void unpack_panel(smith_coding coding, const smith_gemm_call *call, int64_t k,
                               int64_t end, int64_t column, float *panel) {
    const smith_codes *codes = call->parameters;
    const int each = codes_in_word(coding);
    const uint32_t *words = words_at(coding, call, column, k);
    int64_t parameter = parameter_at(codes, column, k), block_end = k - k % codes->block;
    for (; k < end; parameter += STRIP) {
        const int64_t stop = size_min(end, block_end += codes->block);
        vec zeros[TILE_VECTORS] = {{0}}, scales[TILE_VECTORS];
        SMITH_UNROLL for (int v = 0; v < TILE_VECTORS; v++) scales[v] = vec_splat(1);
        if (is_integer(coding)) {
            load_zeros(TILE_VECTORS, codes, parameter, zeros);
            load_scales(TILE_VECTORS, codes, parameter, scales);
        }
        for (; k < stop; k += each, words += PANEL) {
            SMITH_UNROLL for (int place = 0; place < each; place++, panel += PANEL)
                SMITH_UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
                    const vec wide = decode(coding, words, place, v * LANES, nibble_masks);
                    const vec steps = wide * (1 / magnified(coding, place)) - zeros[v];
                    vec_store(panel + v * LANES, steps * scales[v]);
                }
        }
    }
}

void smith_unpack_panel(const smith_gemm_call *call, int64_t k, int64_t end, int64_t column,
                        float *panel) {
    FOR_CODING(((const smith_codes *)call->parameters)->coding, unpack_panel, call, k, end, column, panel);
}

/* Unpacks each panel once, for all the rows of the block, which starts at this column. */
static void multiply_panels(const smith_gemm_call *call, const smith_block *whole, int64_t first) {
    _Alignas(64) float panel[UNPACKED_DEPTH * PANEL];
    const int64_t depth = whole->depth;
    const int64_t step = smith_round_up(size_ceil(depth, size_ceil(depth, UNPACKED_DEPTH)), 8);
    smith_block block = *whole;
    block.panels = panel;
    for (block.offset = 0; block.offset < depth; block.offset += step) {
        const int64_t end = size_min(block.offset + step, depth);
        block.depth = end - block.offset;
        for (int64_t column = 0; column < whole->columns; column += PANEL) {
            const smith_epilogue epilogue = smith_epilogue_at(&whole->epilogue, 0, column);
            smith_unpack_panel(call, block.offset, end, first + column, panel);
            smith_foresee_codes(call, &block, block.offset, end, first, column, whole->columns);
            block.columns = size_min(PANEL, whole->columns - column);
            block.out = whole->out + column;
            block.epilogue = smith_pass_epilogue(epilogue, &block, block.offset == 0, end == depth);
            smith_multiply_block(&block);
        }
    }
}

static void multiply_any_strip(const smith_gemm_call *call, const smith_block *block, int64_t column) {
    const smith_coding coding = ((const smith_codes *)call->parameters)->coding;
    if (!FOR_CODING(coding, multiply_strip, call, block, column)) multiply_panels(call, block, column);
}

static void multiply(const smith_pass *pass) {
    if (pass->call->rows <= FEW_ROWS) smith_for_strips(pass, multiply_any_strip);
    else multiply_panels(pass->call, &pass->block, pass->column);
}

static void adjust(const smith_gemm_call *call, smith_blocking *blocking) {
    smith_block_by_strips(call, blocking);
    blocking->most_rows = MOST_ROWS;
    blocking->least_rows = UNPACKING_ROWS;
    if (call->rows > FEW_ROWS) blocking->column_unit = PANEL;
}

const smith_microkernel smith_f32_qw_gemm = {.adjust = adjust, .multiply = multiply};
