/* What the driver of `gemm.h` and a microkernel ask of each other. */
#ifndef SMITH_MICROKERNEL_H
#define SMITH_MICROKERNEL_H

#include "gemm.h"
#include "tile.h"

/* Integer sums wait for their finisher on the stack. A spare row lies before the first, and the
 * margin after each makes it an odd number of cache lines, to spread over the cache's sets. */
enum {
    STAGE_MARGIN = 16,
    STAGE_SIZE = LANES == 4 ? 8192 : (1 + 64) * (256 + STAGE_MARGIN),
};

/* How a call is cut up. The driver starts from what suits the tile of `tile.h`. */
typedef struct {
    int64_t most_rows, most_columns; /* In a cell. */
    int64_t least_rows;              /* In a cell that is cut only to share it out. */
    int64_t row_unit, column_unit;   /* A cell starts at a multiple of these. */
    int64_t pass_depth;              /* The most words of one tap in a pass. */
    double cost;                     /* Of a word by a column, in float32 multiplications. */
    bool copies_rows;                /* Each cell does that anew, so cells should be wide. */
} smith_blocking;

/* One cell of one group, over a stretch of the inner axis: whole taps, or a part of one. */
typedef struct {
    const smith_gemm_call *call;
    int64_t group, column;
    int64_t start, length; /* Of the stretch and of the whole axis, in words through all taps. */
    smith_block block;     /* All but its panels. For integers, `out` is the stage. */
} smith_pass;

struct smith_microkernel {
    /* Optional. Changes the driver's copy of the call: to rows that it packs, or another kernel. */
    void (*prepare)(smith_context *context, smith_gemm_call *call);
    /* Optional. */
    void (*adjust)(const smith_gemm_call *call, smith_blocking *blocking);
    /* Sums the pass and applies the block's epilogue, whose residual holds the passes before. */
    void (*multiply)(const smith_pass *pass);
};

SMITH_INLINE int64_t smith_count_taps(const smith_gemm_call *call) {
    return call->padding ? smith_volume(call->window.kernel) : 1;
}

SMITH_INLINE int64_t smith_round_up(int64_t size, int64_t unit) {
    return size_ceil(size, unit) * unit;
}

/* The pass's block, for weights that are [groups, panels, `words`, PANEL]. */
SMITH_INLINE smith_block smith_block_with_panels(const smith_pass *pass, int64_t words) {
    smith_block block = pass->block;
    const int64_t panel = pass->group * size_ceil(pass->call->columns, PANEL) + pass->column / PANEL;
    const int64_t end = pass->start + block.taps * block.depth;
    const float *panels = (const float *)pass->call->weights + panel * words * PANEL;
    block.panel_stride = words * PANEL;
    block.panels = panels + pass->start * PANEL;
    block.next_panel = panels + (end < pass->length ? end : size_ceil(block.columns, PANEL) * words) * PANEL;
    return block;
}

#endif
