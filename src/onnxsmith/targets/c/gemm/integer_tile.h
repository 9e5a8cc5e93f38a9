/* The register tile of `tile.h` for words that hold several values each. */
#ifndef SMITH_INTEGER_TILE_H
#define SMITH_INTEGER_TILE_H

#include "dot_product.h"
#include "microkernel.h"

/* A panel of integer weights is filled up to whole runs of this many words. */
enum { RUN_WORDS = 4 };

/* Widened pairs are of int16, but the weights hold a byte for each. */
typedef enum { INT16_PAIRS, WIDENED_PAIRS, BYTES, FLOAT16_PAIRS } word_kind;

SMITH_INLINE void smith_dot_step(word_kind kind, int rows, int vectors,
                                 vec_int sums[TILE_ROWS][TILE_VECTORS],
                                 const float *const left[TILE_ROWS], int64_t k, const float *panel) {
    vec_int right[TILE_VECTORS];
    SMITH_UNROLL for (int v = 0; v < vectors; v++)
        right[v] = kind == WIDENED_PAIRS ? load_widened((const int8_t *)panel + 2 * v * LANES)
                                         : load_words(panel + v * LANES);
    SMITH_UNROLL for (int r = 0; r < rows; r++) {
        const vec_int word = splat_word(left[r] + k);
        if (kind == INT16_PAIRS && vectors == 2) {
            vec_dot_pairs_twice(sums[r], word, right);
            continue;
        }
        SMITH_UNROLL for (int v = 0; v < vectors; v++)
            sums[r][v] = kind == FLOAT16_PAIRS ? vec_add_float16_products(sums[r][v], word, right[v])
                         : kind == BYTES       ? vec_dot_bytes(sums[r][v], word, right[v])
                                               : vec_dot_pairs(sums[r][v], word, right[v]);
    }
}

SMITH_INLINE void smith_integer_tile(word_kind kind, int rows, int vectors, const smith_block *block,
                                     int64_t row, int64_t column, const float *panel,
                                     smith_lookahead ahead) {
    vec_int sums[TILE_ROWS][TILE_VECTORS];
    SMITH_UNROLL for (int r = 0; r < rows; r++)
        SMITH_UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = (vec_int){0};
    const int pitch = kind == WIDENED_PAIRS ? PANEL / 2 : PANEL;
    const ptrdiff_t end = block->offset + block->depth, stride = block->out_stride;
    const float *const *table = block->table + row;
    for (int64_t taps = block->taps; taps; taps--, table += block->rows) {
        const float *left[TILE_ROWS];
        SMITH_UNROLL for (int r = 0; r < rows; r++) left[r] = table[r];
        ptrdiff_t k = block->offset;
        for (; k < end - (TILE_STEPS - 1); k += TILE_STEPS, panel += TILE_STEPS * pitch) {
            SMITH_KEEP_COUNTERS(k, panel);
            smith_fetch_ahead(&ahead);
            SMITH_UNROLL for (int i = 0; i < TILE_STEPS; i++)
                smith_dot_step(kind, rows, vectors, sums, left, k + i, panel + i * pitch);
        }
        for (; k < end; k++, panel += pitch) smith_dot_step(kind, rows, vectors, sums, left, k, panel);
    }
    int32_t *out = (int32_t *)block->out + row * stride + column;
    if (block->epilogue.residual)
        SMITH_UNROLL for (int r = 0; r < rows; r++)
            SMITH_UNROLL for (int v = 0; v < vectors; v++)
                sums[r][v] += load_words(out + r * stride + v * LANES);
    SMITH_UNROLL for (int r = 0; r < rows; r++)
        SMITH_UNROLL for (int v = 0; v < vectors; v++)
            store_words(out + r * stride + v * LANES, sums[r][v]);
}

SMITH_INLINE void smith_multiply_integers(const smith_pass *pass, const smith_tiles tiles) {
    smith_block block = smith_block_with_panels(pass, smith_round_up(pass->length, RUN_WORDS));
    block.columns = smith_round_up(block.columns, LANES); /* The stage has room. */
    smith_multiply_tiles(&block, tiles);
}

#endif
