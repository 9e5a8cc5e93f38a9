/* Where the codes of `compressed.h` and their parameters lie, and where the result goes. */
#ifndef SMITH_CODES_H
#define SMITH_CODES_H

#include "compressed.h"
#include "tile.h"

enum { STRIP = ROW_VECTORS * LANES };

SMITH_INLINE int codes_in_word(smith_coding coding) {
    return coding == SMITH_UINT4 ? 8 : coding == SMITH_INT8 ? 4 : 2;
}

/* Row `k` of the panel that starts at this column. */
SMITH_INLINE const uint32_t *words_at(smith_coding coding, const smith_compressed_call *call,
                                      int64_t column, int64_t k) {
    const int64_t panel = column % STRIP / PANEL * size_ceil(call->columns, STRIP) + column / STRIP;
    return (const uint32_t *)call->codes + (panel * call->depth + k) / codes_in_word(coding) * PANEL;
}

SMITH_INLINE int64_t block_at(const smith_compressed_call *call, int64_t strip, int64_t k) {
    return strip * size_ceil(call->depth, call->block) + k / call->block;
}

SMITH_INLINE vec zeros_at(const smith_compressed_call *call, int64_t at) {
    return call->zeros ? vec_load(call->zeros + at) : vec_splat(call->zero);
}

/* Part of a row of the result, through the epilogue less its `rest`. */
SMITH_INLINE void store_row(const smith_compressed_call *call, const vec *totals, int64_t row,
                            int64_t first, int64_t columns) {
    const smith_epilogue epilogue = smith_epilogue_at(&call->epilogue, row, first);
    float *out = call->out + row * call->columns + first;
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

#endif
