/* Ensembles of decision trees. */
#ifndef SMITH_TREES_H
#define SMITH_TREES_H

#include "runtime.h"

/* A row goes on to `child`, or to the node after it if its feature is above the threshold. A leaf
 * is its own child, with a threshold of infinity. */
typedef struct {
    float threshold;
    uint32_t feature, child;
} smith_tree_node;

typedef enum { SMITH_VOTES_ADD, SMITH_VOTES_MIN, SMITH_VOTES_MAX } smith_votes;

typedef struct {
    const float *input;
    float *out; /* [rows, groups, width] */
    int64_t rows, features;
    const void *nodes;      /* Of `smith_tree_node`. First come the roots, [groups, count]. */
    const uint8_t *missing; /* Whether NaN goes to the second child. NULL if it never does. */
    const float *votes;     /* [nodes, width] */
    int64_t groups, count, width, depth;
    smith_votes combine;
} smith_trees_call;

/* The most votes that a leaf may have. */
enum { SMITH_TREES_WIDTH = 256 };

void smith_trees(smith_context *context, const smith_trees_call *call);

#endif
