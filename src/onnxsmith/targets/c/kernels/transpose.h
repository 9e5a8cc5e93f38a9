/* Transposes a small matrix, in blocks of four by four. */
#ifndef SMITH_TRANSPOSE_H
#define SMITH_TRANSPOSE_H

#include "runtime.h"

typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));
typedef int32_t quad_flags __attribute__((vector_size(16)));

/* What a transposed value does to the one in its place. */
typedef enum { SMITH_WRITE, SMITH_ADD, SMITH_WRITE_NONZERO } smith_update;

SMITH_INLINE void smith_transpose_block(float *to, int64_t to_stride, const float *from,
                                        int64_t from_stride, float scale, smith_update update) {
    quad rows[4], pairs[4];
    SMITH_UNROLL for (int i = 0; i < 4; i++)
        rows[i] = *(const quad *)(from + i * from_stride) * scale;
    SMITH_UNROLL for (int i = 0; i < 4; i += 2) {
        pairs[i] = (quad){rows[i][0], rows[i + 1][0], rows[i][1], rows[i + 1][1]};
        pairs[i + 1] = (quad){rows[i][2], rows[i + 1][2], rows[i][3], rows[i + 1][3]};
    }
    SMITH_UNROLL for (int i = 0; i < 2; i++) {
        const quad upper = pairs[i], lower = pairs[i + 2];
        rows[2 * i] = (quad){upper[0], upper[1], lower[0], lower[1]};
        rows[2 * i + 1] = (quad){upper[2], upper[3], lower[2], lower[3]};
    }
    SMITH_UNROLL for (int i = 0; i < 4; i++) {
        quad *place = (quad *)(to + i * to_stride);
        if (update == SMITH_ADD) rows[i] += *place;
        if (update == SMITH_WRITE_NONZERO) rows[i] += (quad)((rows[i] == 0) & (quad_flags)*place);
        *place = rows[i];
    }
}

/* `from` has these rows and columns. They are scaled first. */
SMITH_INLINE void smith_transpose(float *to, int64_t to_stride, const float *from,
                                  int64_t from_stride, int64_t rows, int64_t columns, float scale,
                                  smith_update update) {
    const int64_t down = rows - rows % 4, across = columns - columns % 4;
    for (int64_t row = 0; row < down; row += 4)
        for (int64_t column = 0; column < across; column += 4)
            smith_transpose_block(to + column * to_stride + row, to_stride,
                                  from + row * from_stride + column, from_stride, scale, update);
    for (int64_t row = across == columns ? down : 0; row < rows; row++)
        for (int64_t column = row < down ? across : 0; column < columns; column++) {
            float *place = to + column * to_stride + row;
            const float value = from[row * from_stride + column] * scale;
            const bool adds = update == SMITH_ADD || (update == SMITH_WRITE_NONZERO && value == 0);
            *place = adds ? *place + value : value;
        }
}

#endif
