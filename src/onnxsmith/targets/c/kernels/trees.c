/* One walk down a tree is a chain of dependent loads, with branches that cannot be predicted. So
 * several walks go in step and without branches: many rows down one tree, which then stays in the
 * cache, or else one row down many trees. */
#include "trees.h"

enum { WALKS = 8, BLOCK_ROWS = 256, BLOCK_TOTALS = WALKS * SMITH_TREES_WIDTH };

/* Deeper trees are seldom full, so it pays to look whether every walk has arrived. */
enum { BLIND_STEPS = 6 };

/* Moves each walk to its leaf. Their rows lie `stride` apart. `missing` is a literal NULL where
 * no NaN can matter, which halves the work. */
SMITH_INLINE void descend(const smith_trees_call *call, const uint8_t *missing, const float *x,
                          int64_t stride, size_t at[WALKS]) {
    const smith_tree_node *nodes = call->nodes;
    for (int64_t step = 1; step <= call->depth; step++) {
        SMITH_UNROLL for (int walk = 0; walk < WALKS; walk++) {
            const smith_tree_node *node = &nodes[at[walk]];
            const float value = (x + walk * stride)[node->feature];
            const bool absent = missing && (missing[at[walk]] & (value != value));
            at[walk] = (size_t)node->child + ((value > node->threshold) | absent);
        }
        if (step < BLIND_STEPS) continue;
        bool arrived = true;
        SMITH_UNROLL for (int walk = 0; walk < WALKS; walk++)
            arrived &= nodes[at[walk]].child == at[walk];
        if (arrived) break;
    }
}

SMITH_INLINE void vote(smith_votes combine, int64_t width, const float *votes, double *totals) {
    for (int64_t i = 0; i < width; i++) {
        const double weight = votes[i], total = totals[i];
        if (combine == SMITH_VOTES_ADD)
            totals[i] = total + weight;
        else if (weight != weight || (combine == SMITH_VOTES_MIN ? weight < total : weight > total))
            totals[i] = weight;
    }
}

/* The votes of one group of trees for a block of rows. */
SMITH_INLINE void tally(const smith_trees_call *call, const uint8_t *missing, smith_votes combine,
                        int64_t width, const float *x, int64_t rows, size_t root, double *totals) {
    const int64_t stride = call->features, together = rows - rows % WALKS;
    const size_t end = root + (size_t)call->count;
    size_t at[WALKS];
    for (size_t tree = root; together && tree < end; tree++)
        for (int64_t row = 0; row < together; row += WALKS) {
            SMITH_UNROLL for (int walk = 0; walk < WALKS; walk++) at[walk] = tree;
            descend(call, missing, x + row * stride, stride, at);
            SMITH_UNROLL for (int walk = 0; walk < WALKS; walk++)
                vote(combine, width, call->votes + at[walk] * width, totals + (row + walk) * width);
        }
    for (size_t tree = root; together < rows && tree < end; tree += WALKS)
        for (int64_t row = together; row < rows; row++) {
            SMITH_UNROLL for (int walk = 0; walk < WALKS; walk++)
                at[walk] = tree + walk < end ? tree + walk : tree;
            descend(call, missing, x + row * stride, 0, at);
            SMITH_UNROLL for (int walk = 0; walk < WALKS; walk++)
                if (tree + walk < end)
                    vote(combine, width, call->votes + at[walk] * width, totals + row * width);
        }
}

static bool has_nan(const float *x, int64_t count) {
    int found = 0;
    for (int64_t i = 0; i < count; i++) found |= x[i] != x[i];
    return found;
}

static void predict_block(const smith_trees_call *call, int64_t first, int64_t rows) {
    const float *x = call->input + first * call->features;
    const int64_t width = call->width;
    const smith_votes combine = call->combine;
    const bool simple = !call->missing || !has_nan(x, rows * call->features);
    const double extreme = combine == SMITH_VOTES_MIN ? __builtin_inf() : -__builtin_inf();
    const double start = combine == SMITH_VOTES_ADD ? 0 : extreme;
    /* In double precision, a tied forest sums to exactly one half. */
    double totals[BLOCK_TOTALS];
    for (int64_t group = 0; group < call->groups; group++) {
        const size_t root = (size_t)(group * call->count);
        for (int64_t i = 0; i < rows * width; i++) totals[i] = start;
        if (simple && combine == SMITH_VOTES_ADD && width == 1)
            tally(call, NULL, SMITH_VOTES_ADD, 1, x, rows, root, totals);
        else if (simple && combine == SMITH_VOTES_ADD)
            tally(call, NULL, SMITH_VOTES_ADD, width, x, rows, root, totals);
        else
            tally(call, call->missing, combine, width, x, rows, root, totals);
        for (int64_t row = 0; row < rows; row++)
            for (int64_t i = 0; i < width; i++)
                call->out[((first + row) * call->groups + group) * width + i] =
                    (float)totals[row * width + i];
    }
}

/* An item is `WALKS` rows. */
static void predict(const void *job, int64_t first, int64_t last, int thread) {
    const smith_trees_call *call = job;
    const int64_t block = size_min(BLOCK_ROWS, SMITH_TREES_WIDTH / call->width * WALKS);
    const int64_t end = size_min(last * WALKS, call->rows);
    (void)thread;
    for (int64_t row = first * WALKS; row < end; row += block)
        predict_block(call, row, size_min(block, end - row));
}

void smith_trees(smith_context *context, const smith_trees_call *call) {
    const double steps = (double)(call->groups * call->count * (call->depth + call->width));
    smith_split(context, predict, call, size_ceil(call->rows, WALKS), 2 * WALKS * steps);
}
