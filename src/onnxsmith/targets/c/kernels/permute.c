#include "permute.h"

/* A task is a patch, which it goes through in squares whose rows are whole cache lines. */
enum { PATCH = 64, SQUARE = 16, SIDE = SMITH_LANES >= 8 ? 8 : 4 };

typedef uint32_t words __attribute__((vector_size(4 * SIDE), aligned(4), may_alias));

#if defined(__clang__)
#define PICK(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define PICK(a, b, ...) __builtin_shuffle(a, b, (words){__VA_ARGS__})
#endif

#if SMITH_LANES >= 8
#define IN_FOURS(a, b, i, j, k, l) PICK(a, b, i, j, k, l, i + 4, j + 4, k + 4, l + 4)
#else
#define IN_FOURS PICK
#endif

SMITH_INLINE void transpose_block(uint32_t *to, int64_t to_stride, const uint32_t *from,
                                  int64_t from_stride) {
    words rows[SIDE], pairs[SIDE];
    SMITH_UNROLL for (int i = 0; i < SIDE; i++) rows[i] = *(const words *)(from + i * from_stride);
    SMITH_UNROLL for (int i = 0; i < SIDE; i += 2) {
        pairs[i] = IN_FOURS(rows[i], rows[i + 1], 0, SIDE, 1, SIDE + 1);
        pairs[i + 1] = IN_FOURS(rows[i], rows[i + 1], 2, SIDE + 2, 3, SIDE + 3);
    }
    SMITH_UNROLL for (int i = 0; i < SIDE; i += 2) {
        const words upper = pairs[i / 4 * 4 + i / 2 % 2], lower = pairs[i / 4 * 4 + i / 2 % 2 + 2];
        rows[i] = IN_FOURS(upper, lower, 0, 1, SIDE, SIDE + 1);
        rows[i + 1] = IN_FOURS(upper, lower, 2, 3, SIDE + 2, SIDE + 3);
    }
    SMITH_UNROLL for (int i = 0; i < 4; i++) {
#if SMITH_LANES >= 8
        *(words *)(to + i * to_stride) = PICK(rows[i], rows[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        *(words *)(to + (i + 4) * to_stride) = PICK(rows[i], rows[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
#else
        *(words *)(to + i * to_stride) = rows[i];
#endif
    }
}

/* The last block along each axis overlaps the one before. */
static void transpose_patch(const smith_permute_call *call, uint32_t *to, const uint32_t *from,
                            int64_t first_row, int64_t first_column) {
    const int64_t to_stride = call->out_stride, from_stride = call->input_stride;
    const int64_t rows = size_min(first_row + PATCH, call->rows);
    const int64_t columns = size_min(first_column + PATCH, call->columns);
    for (int64_t left = first_column; left < columns; left += SQUARE)
        for (int64_t top = first_row; top < rows; top += SQUARE)
            for (int64_t x = left; x < size_min(left + SQUARE, columns); x += SIDE)
                for (int64_t y = top; y < size_min(top + SQUARE, rows); y += SIDE) {
                    const int64_t row = size_min(y, rows - SIDE), column = size_min(x, columns - SIDE);
                    transpose_block(to + column * to_stride + row, to_stride,
                                    from + row * from_stride + column, from_stride);
                }
}

static void permute_patches(const void *job, int64_t first, int64_t last, int thread) {
    const smith_permute_call *call = job;
    const int64_t down = size_ceil(call->rows, PATCH), across = size_ceil(call->columns, PATCH);
    const bool by_rows = call->rows > call->columns; /* Threads divide the longer axis. */
    (void)thread;
    for (int64_t task = first; task < last; task++) {
        const uint32_t *from = call->input;
        uint32_t *to = call->out;
        const int64_t patch = task % (down * across);
        for (int64_t axis = SMITH_PERMUTE_AXES - 1, rest = task / (down * across); rest; axis--) {
            from += rest % call->counts[axis] * call->input_steps[axis];
            to += rest % call->counts[axis] * call->out_steps[axis];
            rest /= call->counts[axis];
        }
        const int64_t row = (by_rows ? patch / across : patch % down) * PATCH;
        const int64_t column = (by_rows ? patch % across : patch / down) * PATCH;
        if (call->rows >= SIDE && call->columns >= SIDE) {
            transpose_patch(call, to, from, row, column);
            continue;
        }
        for (int64_t x = column; x < size_min(column + PATCH, call->columns); x++)
            for (int64_t y = row; y < size_min(row + PATCH, call->rows); y++)
                to[x * call->out_stride + y] = from[y * call->input_stride + x];
    }
}

void smith_permute(smith_context *context, const smith_permute_call *call) {
    int64_t patches = size_ceil(call->rows, PATCH) * size_ceil(call->columns, PATCH);
    for (int axis = 0; axis < SMITH_PERMUTE_AXES; axis++) patches *= call->counts[axis];
    const int64_t area = size_min(call->rows, PATCH) * size_min(call->columns, PATCH);
    smith_split(context, permute_patches, call, patches, 50 + 0.7 * area);
}
