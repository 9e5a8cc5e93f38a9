#include "compressed.h"

#include "codes.h"
#include "narrow.h"

enum {
    /* Up to here, unpacking again for each row is quicker than storing what is unpacked. */
    FEW_ROWS = 3,
    /* Sums of uncentred codes grow and lose bits, so the zero point is taken out this often. */
    LONGEST_RUN = 128,
    /* The rows of a panel that are unpacked at once, to the stack. */
    PASS_DEPTH = LANES == 1 ? 64 : PANEL > 16 ? 128 : 768,
    MOST_ROWS = TABLE_SIZE < 300 ? TABLE_SIZE : 300,
};

typedef uint32_t vec_words __attribute__((vector_size(4 * SMITH_LANES)));

/* Calls `function` with the coding as a constant. */
#define FOR_CODING(coding, function, ...)                               \
    ((coding) == SMITH_UINT4     ? function(SMITH_UINT4, __VA_ARGS__)   \
     : (coding) == SMITH_INT8    ? function(SMITH_INT8, __VA_ARGS__)    \
     : (coding) == SMITH_FLOAT16 ? function(SMITH_FLOAT16, __VA_ARGS__) \
                                 : function(SMITH_BFLOAT16, __VA_ARGS__))

SMITH_INLINE bool is_integer(smith_coding coding) { return coding <= SMITH_INT8; }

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
SMITH_INLINE void add_run(smith_coding coding, const smith_compressed_call *call, const float *left,
                          int64_t count, const uint32_t *words[ROW_PANELS], int64_t block,
                          vec totals[ROW_VECTORS]) {
    const int each = codes_in_word(coding);
    float scaled[LONGEST_RUN], left_sum = 0;
    if (coding == SMITH_UINT4) {
        left_sum = scale_for_nibbles(left, count, scaled);
        left = scaled;
    } else if (coding == SMITH_INT8 && (call->zeros || call->zero != 0)) {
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
        SMITH_UNROLL for (int p = 0; p < ROW_PANELS; p++) words[p] += PANEL;
    }
    SMITH_UNROLL for (int v = 0; v < ROW_VECTORS; v++) {
        const int64_t at = block * STRIP + v * LANES;
        vec sum = sums[v];
        if (is_integer(coding))
            sum = (sum * (1 / unit) - zeros_at(call, at) * left_sum) * vec_load(call->scales + at);
        totals[v] += sum;
    }
}

/* One row times one strip, unpacked in registers. It regroups the arithmetic, which is right only
 * for finite sums: on any other it writes nothing and returns false. */
SMITH_INLINE bool multiply_strip(smith_coding coding, const smith_compressed_call *call,
                                 int64_t row, int64_t strip) {
    const float *left = call->left + row * call->left_stride;
    vec totals[ROW_VECTORS];
    SMITH_UNROLL for (int v = 0; v < ROW_VECTORS; v++) totals[v] = (vec){0};
    const uint32_t *words[ROW_PANELS];
    SMITH_UNROLL for (int p = 0; p < ROW_PANELS; p++)
        words[p] = words_at(coding, call, strip * STRIP + p * PANEL, 0);
    int64_t block = block_at(call, strip, 0);
    for (int64_t k = 0; k < call->depth; block++) {
        const int64_t end = size_min(k + call->block, call->depth);
        for (int64_t count; k < end; k += count) {
            count = size_min(LONGEST_RUN, end - k);
            add_run(coding, call, left + k, count, words, block, totals);
        }
    }
    vec residue = {0};
    SMITH_UNROLL for (int v = 0; v < ROW_VECTORS; v++) residue += totals[v] * 0;
    if (vec_sum(residue) != 0) return false;

    const int64_t first = strip * STRIP;
    store_row(call, totals, row, first, size_min(STRIP, call->columns - first));
    return true;
}

/* Rows `k` to `end` of the panel that starts at this column, as floats. */
SMITH_INLINE void unpack_panel(smith_coding coding, const smith_compressed_call *call, int64_t k,
                               int64_t end, int64_t column, float *panel) {
    const int each = codes_in_word(coding);
    const int64_t strip = column / STRIP, first = column % STRIP;
    const uint32_t *words = words_at(coding, call, column, k);
    const uintptr_t ahead = (uintptr_t)words_at(coding, call, column + PANEL, k) - (uintptr_t)words;
    while (k < end) {
        const int64_t at = block_at(call, strip, k) * STRIP + first;
        const int64_t stop = size_min(end, (k / call->block + 1) * call->block);
        vec zeros[TILE_VECTORS], scales[TILE_VECTORS];
        SMITH_UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
            zeros[v] = is_integer(coding) ? zeros_at(call, at + v * LANES) : (vec){0};
            scales[v] = is_integer(coding) ? vec_load(call->scales + at + v * LANES) : vec_splat(1);
        }
        for (; k < stop; k += each, words += PANEL) {
            __builtin_prefetch((const void *)((uintptr_t)words + ahead), 0, 2);
            SMITH_UNROLL for (int place = 0; place < each; place++, panel += PANEL)
                SMITH_UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
                    const vec codes = decode(coding, words, place, v * LANES, nibble_masks);
                    const vec steps = codes * (1 / magnified(coding, place)) - zeros[v];
                    vec_store(panel + v * LANES, steps * scales[v]);
                }
        }
    }
}

/* Unpacks each panel once, for all the rows of the cell. */
static void multiply_panels(const smith_compressed_call *call, smith_cell cell) {
    _Alignas(64) float panel[PASS_DEPTH * PANEL];
    const float *table[MOST_ROWS];
    smith_block block = {
        .table = table,
        .rows = cell.rows,
        .taps = 1,
        .panels = panel,
        .out_stride = call->columns,
    };
    const int64_t pass_depth = size_ceil(call->depth, 8 * size_ceil(call->depth, PASS_DEPTH)) * 8;
    const int64_t last_column = cell.column + cell.columns;
    for (int64_t k = 0, end; k < call->depth; k = end) {
        end = size_min(k + pass_depth, call->depth);
        block.depth = end - k;
        for (int64_t r = 0; r < cell.rows; r++)
            table[r] = call->left + (cell.row + r) * call->left_stride + k;
        for (int64_t column = cell.column; column < last_column; column += PANEL) {
            FOR_CODING(call->coding, unpack_panel, call, k, end, column, panel);
            block.columns = size_min(PANEL, last_column - column);
            block.out = call->out + cell.row * call->columns + column;
            const smith_epilogue whole = smith_epilogue_at(&call->epilogue, cell.row, column);
            block.epilogue = smith_pass_epilogue(whole, &block, k == 0, end == call->depth);
            smith_multiply_block(&block);
        }
    }
}

typedef struct {
    const smith_compressed_call *call;
    smith_grid grid;
} compressed_job;

static void multiply_many_rows(const void *shared, int64_t task, int thread) {
    const compressed_job *job = shared;
    const smith_cell cell = smith_grid_cell(&job->grid, task);
    (void)thread;
    multiply_panels(job->call, cell);
    smith_finish_block(&job->call->epilogue, cell.row, cell.rows, cell.column, cell.columns);
}

static void multiply_few_rows(const void *shared, int64_t first, int64_t last, int thread) {
    const smith_compressed_call *call = shared;
    const int64_t start = first * STRIP, end = size_min(last * STRIP, call->columns);
    (void)thread;
    for (int64_t column = start; column < end; column += STRIP)
        for (int64_t row = 0; row < call->rows; row++)
            if (!FOR_CODING(call->coding, multiply_strip, call, row, column / STRIP))
                multiply_panels(call, (smith_cell){0, row, 1, column, size_min(STRIP, end - column)});
    smith_finish_block(&call->epilogue, 0, call->rows, start, end - start);
}

void smith_compressed_product(smith_context *context, const smith_compressed_call *call) {
    if (call->rows > FEW_ROWS) {
        const compressed_job job = {
            call, smith_plan_grid(context, 1, call->rows, call->depth, call->columns, MOST_ROWS)};
        smith_run_grid(context, &job.grid, 1, multiply_many_rows, &job);
    } else if (call->rows) {
        const double cycles = (double)call->rows * call->depth * ROW_VECTORS;
        smith_split(context, multiply_few_rows, call, size_ceil(call->columns, STRIP), cycles);
    }
}
