#include "qd16_qb4w_gemv.h"

#include "dot_product.h"
#include "weight_codes.h"

/* A row is rounded in runs, each within one block. After a run's words come the float that one of
 * its steps stands for, and the sum of its values, for the zero points. */
enum { LONGEST_RUN = 128, RUN_EXTRAS = 2 };

SMITH_INLINE int64_t run_length(const smith_codes *codes) {
    if (codes->block >= codes->depth) return LONGEST_RUN;
    return size_min(codes->block & -codes->block, LONGEST_RUN);
}

typedef float eight_floats __attribute__((vector_size(32), aligned(4), may_alias));
typedef uint32_t four_words __attribute__((vector_size(16), aligned(4), may_alias));

/* A word holds values four apart, as masking finds them among the nibbles. */
static bool round_run(const float *values, int64_t count, float *to) {
    int32_t bits = 0; /* Magnitudes order as their bits do, with NaN last. */
    for (int64_t k = 0; k < count; k += 8)
        for (int lane = 0; lane < 8; lane++) {
            const int32_t own = (int32_t)smith_bits(values[k + lane]) & INT32_MAX;
            bits = own > bits ? own : bits;
        }
    const float largest = smith_from_bits((uint32_t)bits), factor = bits ? INT16_MAX / largest : 0;
    eight_floats sums = {0};
    for (int64_t k = 0; k < count; k += 8, to += 4) {
        /* Adding 1.5 * 2^23 leaves the rounded integer in the low bits. */
        const eight_floats rounded = *(const eight_floats *)(values + k) * factor + 12582912.0f;
        const four_words *halves = (const four_words *)&rounded;
        *(four_words *)to = (halves[0] & 0xffff) | halves[1] << 16;
        sums += rounded - 12582912.0f;
    }
    to[0] = largest * (1.0f / INT16_MAX);
    to[1] = ((sums[0] + sums[4]) + (sums[1] + sums[5])) + ((sums[2] + sums[6]) + (sums[3] + sums[7]));
    return !bits || (largest > 0x1p-50f && largest < 0x1p50f);
}

/* totals += one run of a row, times as much of a strip. `words` move on. */
SMITH_INLINE void add_run(const smith_codes *codes, const float *left, int64_t count,
                          const uint32_t *words[ROW_PANELS], int64_t parameter,
                          vec totals[ROW_VECTORS]) {
    vec_int sums[ROW_VECTORS] = {{0}};
    for (const float *end = left + count / 2; left < end; left += 4) {
        vec_int pairs[4];
        SMITH_UNROLL for (int place = 0; place < 4; place++) pairs[place] = splat_word(left + place);
        SMITH_UNROLL for (int v = 0; v < ROW_VECTORS; v++) {
            const uint32_t *from = words[v / TILE_VECTORS] + v % TILE_VECTORS * LANES;
            const vec_halves nibbles = (vec_halves)load_words(from);
            SMITH_UNROLL for (int place = 0; place < 4; place++) {
                const vec_halves two = place == 3 ? nibbles >> 12 : nibbles >> 4 * place & 15;
                sums[v] = vec_dot_pairs(sums[v], (vec_int)two, pairs[place]);
            }
        }
        next_words(words);
    }
    SMITH_UNROLL for (int v = 0; v < ROW_VECTORS; v += 4) {
        vec zeros[4], scales[4];
        load_zeros(4, codes, parameter + v * LANES, zeros);
        load_scales(4, codes, parameter + v * LANES, scales);
        SMITH_UNROLL for (int i = 0; i < 4; i++) {
            const vec steps = __builtin_convertvector(sums[v + i], vec) - zeros[i] * left[1];
            totals[v + i] += steps * left[0] * scales[i];
        }
    }
}

static void multiply_strip(const smith_gemm_call *call, const smith_block *block, int64_t column) {
    const smith_codes *codes = call->parameters;
    const int64_t run = run_length(codes);
    const float *left = block->table[0];
    vec totals[ROW_VECTORS] = {{0}};
    const uint32_t *words[ROW_PANELS];
    SMITH_UNROLL for (int p = 0; p < ROW_PANELS; p++)
        words[p] = words_at(SMITH_UINT4, call, column + p * PANEL, 0);
    int64_t parameter = parameter_at(codes, column, 0);
    for (int64_t k = 0; k < codes->depth; parameter += STRIP) {
        const int64_t end = size_min(k + codes->block, codes->depth);
        for (; k < end; k += run, left += run / 2 + RUN_EXTRAS)
            add_run(codes, left, size_min(run, end - k), words, parameter, totals);
    }
    store_row(block, totals);
}

static void multiply(const smith_pass *pass) { smith_for_strips(pass, multiply_strip); }

static const smith_microkernel gemv = {.adjust = smith_block_by_strips, .multiply = multiply};

bool smith_prepare_qb4w_gemv(smith_gemm_call *call) {
    const smith_codes *codes = call->parameters;
    if (SMITH_FLOAT16_PRODUCTS || codes->coding != SMITH_UINT4) return false;
    const int64_t run = run_length(codes), words = run / 2 + RUN_EXTRAS;
    float *to = call->scratch;
    for (int64_t row = 0; row < call->rows; row++) {
        const float *from = (const float *)call->left + row * call->left_strides[1];
        for (int64_t k = 0; k < codes->depth; k += run, to += words)
            if (!round_run(from + k, size_min(run, codes->depth - k), to)) return false;
    }
    call->kernel = &gemv;
    call->left = call->scratch;
    call->left_strides[1] = size_ceil(codes->depth, run) * words;
    return true;
}
