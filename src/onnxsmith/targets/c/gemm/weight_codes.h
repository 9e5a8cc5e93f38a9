/* Where the codes of `f32_qw_gemm.h` and their parameters lie, and how they are read. */
#ifndef SMITH_WEIGHT_CODES_H
#define SMITH_WEIGHT_CODES_H

#include "f32_qw_gemm.h"
#include "microkernel.h"
#include "narrow.h"

enum {
    STRIP = ROW_VECTORS * LANES,
    BYTES_AHEAD = 512,
    /* The rows of a panel that are unpacked at once, to the stack. */
    UNPACKED_DEPTH = PANEL > 16 ? 128 : 768,
    /* Each cell unpacks anew, and this many rows repay it. */
    UNPACKING_ROWS = 160,
};

typedef smith_f32_qw_gemm_parameters smith_codes;

SMITH_INLINE int codes_in_word(smith_coding coding) {
    return coding == SMITH_UINT4 ? 8 : coding == SMITH_INT8 ? 4 : 2;
}

/* Row `k` of the panel that starts at this column. */
SMITH_INLINE const uint32_t *words_at(smith_coding coding, const smith_gemm_call *call,
                                      int64_t column, int64_t k) {
    const int64_t depth = ((const smith_codes *)call->parameters)->depth;
    const int64_t panel = column % STRIP / PANEL * size_ceil(call->columns, STRIP) + column / STRIP;
    return (const uint32_t *)call->weights + (panel * depth + k) / codes_in_word(coding) * PANEL;
}

/* The place among the scales or zero points for row `k` of this column. */
SMITH_INLINE int64_t parameter_at(const smith_codes *codes, int64_t column, int64_t k) {
    const int64_t block = column / STRIP * size_ceil(codes->depth, codes->block) + k / codes->block;
    return block * STRIP + column % STRIP;
}

/* gcc 12 widens a vector in halves or lane by lane, so these name the instructions. */
SMITH_INLINE vec widen_int8(const int8_t *bytes) {
    typedef int8_t narrow __attribute__((vector_size(SMITH_LANES), aligned(1), may_alias));
    vec_int wide;
#if defined(__AVX2__) && (SMITH_LANES == 8 || (SMITH_LANES == 16 && defined(__AVX512F__)))
    __asm__("vpmovsxbd %1, %0" : "=v"(wide) : "m"(*(const narrow *)bytes));
#elif defined(__aarch64__) && SMITH_LANES == 4
    __asm__("ldr %s0, %1\n\tsxtl %0.8h, %0.8b\n\tsxtl %0.4s, %0.4h"
            : "=w"(wide)
            : "m"(*(const narrow *)bytes));
#else
    wide = __builtin_convertvector(*(const narrow *)bytes, vec_int);
#endif
    return __builtin_convertvector(wide, vec);
}

SMITH_INLINE vec widen_float16(const uint16_t *halves) {
    vec wide;
#if defined(__F16C__) && (SMITH_LANES == 8 || (SMITH_LANES == 16 && defined(__AVX512F__)))
    __asm__("vcvtph2ps %1, %0" : "=v"(wide) : "m"(*(const uint16_t(*)[LANES])halves));
#elif defined(__aarch64__) && SMITH_LANES == 4
    typedef uint16_t four __attribute__((vector_size(8), aligned(2), may_alias));
    __asm__("fcvtl %0.4s, %1.4h" : "=w"(wide) : "w"(*(const four *)halves));
#else
    float lanes[LANES];
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = smith_decode(halves[lane], 5, 10, 15, SMITH_IEEE);
    wide = vec_load(lanes);
#endif
    return wide;
}

SMITH_INLINE vec widen_bfloat16(const uint16_t *halves) {
    typedef uint16_t narrow __attribute__((vector_size(2 * SMITH_LANES), aligned(2), may_alias));
    typedef uint32_t words __attribute__((vector_size(4 * SMITH_LANES)));
    words wide;
#if defined(__AVX2__) && (SMITH_LANES == 8 || (SMITH_LANES == 16 && defined(__AVX512F__)))
    __asm__("vpmovzxwd %1, %0" : "=v"(wide) : "m"(*(const narrow *)halves));
#else
    wide = __builtin_convertvector(*(const narrow *)halves, words);
#endif
    return (vec)(wide << 16);
}

#define EACH_VECTOR SMITH_UNROLL for (int v = 0; v < vectors; v++)

SMITH_INLINE void load_scales(int vectors, const smith_codes *codes, int64_t at, vec *scales) {
    const uint16_t *halves = (const uint16_t *)codes->scales + at;
    if (codes->scale_coding == SMITH_BFLOAT16) EACH_VECTOR scales[v] = widen_bfloat16(halves + v * LANES);
    else if (codes->scale_coding == SMITH_FLOAT16) EACH_VECTOR scales[v] = widen_float16(halves + v * LANES);
    else EACH_VECTOR scales[v] = vec_load((const float *)codes->scales + at + v * LANES);
}

SMITH_INLINE void load_zeros(int vectors, const smith_codes *codes, int64_t at, vec *zeros) {
    if (!codes->zeros) EACH_VECTOR zeros[v] = vec_splat(codes->zero);
    else if (codes->zero_coding == SMITH_INT8)
        EACH_VECTOR zeros[v] = widen_int8((const int8_t *)codes->zeros + at + v * LANES);
    else EACH_VECTOR zeros[v] = vec_load((const float *)codes->zeros + at + v * LANES);
}

#undef EACH_VECTOR

/* Moves a strip's streams on by a row of words. */
SMITH_INLINE void next_words(const uint32_t *words[ROW_PANELS]) {
    SMITH_UNROLL for (int p = 0; p < ROW_PANELS; p++) {
        SMITH_UNROLL for (int at = 0; at < 4 * PANEL; at += CACHE_LINE)
            __builtin_prefetch((const void *)((uintptr_t)words[p] + BYTES_AHEAD + at));
        words[p] += PANEL;
    }
}

/* One row of a strip, through the block's epilogue. */
SMITH_INLINE void store_row(const smith_block *block, const vec *totals) {
    const smith_epilogue epilogue = block->epilogue;
    float *out = block->out;
    const int64_t columns = block->columns;
    int64_t c = 0;
    for (; c + LANES <= columns; c += LANES) {
        vec sum = totals[c / LANES];
        if (epilogue.bias) sum += vec_load(epilogue.bias + c);
        if (epilogue.residual) sum += vec_load(epilogue.residual + c);
        if (epilogue.clamps)
            sum = vec_min(vec_splat(epilogue.high), vec_max(vec_splat(epilogue.low), sum));
        vec_store(out + c, sum);
    }
    for (; c < columns; c++) out[c] = smith_finish(&epilogue, totals[c / LANES][c % LANES], 0, c);
}

/* Calls `multiply` with a block for each row of each strip, and the column where that starts. */
SMITH_INLINE void smith_for_strips(const smith_pass *pass,
                                   void (*multiply)(const smith_gemm_call *, const smith_block *, int64_t)) {
    const smith_block *whole = &pass->block;
    smith_block block = *whole;
    block.rows = 1;
    for (int64_t column = 0; column < whole->columns; column += STRIP)
        for (int64_t row = 0; row < whole->rows; row++) {
            block.table = whole->table + row;
            block.columns = size_min(STRIP, whole->columns - column);
            block.out = whole->out + row * whole->out_stride + column;
            block.epilogue = smith_epilogue_at(&whole->epilogue, row, column);
            multiply(pass->call, &block, pass->column + column);
        }
}

static inline void smith_block_by_strips(const smith_gemm_call *call, smith_blocking *blocking) {
    blocking->column_unit = STRIP;
    blocking->pass_depth = call->depth;
}

/* Has the block prefetch the codes that follow rows `k` to `end` of the panel at `column`, in a cell
 * that has `columns` from `first` on. */
SMITH_INLINE void smith_foresee_codes(const smith_gemm_call *call, smith_block *block, int64_t k,
                                      int64_t end, int64_t first, int64_t column, int64_t columns) {
    const smith_codes *codes = call->parameters;
    block->next_size = (end - k) / codes_in_word(codes->coding) * PANEL;
    column += PANEL;
    if (column >= columns && end < codes->depth) column = 0, k = end; /* The next pass. */
    else if (column >= columns) k = 0;                                /* The next cell. */
    block->next_panel = (const float *)words_at(codes->coding, call, first + column, k);
}

/* Rows `k` to `end` of the panel that starts at this column, as floats. */
void smith_unpack_panel(const smith_gemm_call *call, int64_t k, int64_t end, int64_t column,
                        float *panel);

#endif
