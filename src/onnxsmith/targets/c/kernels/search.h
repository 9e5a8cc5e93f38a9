/* Kernels that give positions. */
#ifndef SMITH_SEARCH_H
#define SMITH_SEARCH_H

#include "runtime.h"

typedef struct {
    const uint64_t *keys;
    int64_t *out, *scratch; /* Both [rows, count]. */
    int64_t rows, columns, count;
} smith_argsort_call;

/* Each row in ascending order; equal keys keep theirs. */
void smith_argsort(smith_context *context, const smith_argsort_call *call);

typedef struct {
    const uint8_t *flags;
    int64_t *out, *found; /* Room for `count` positions, and how many there are. */
    int64_t count;
} smith_nonzero_call;

void smith_nonzero(smith_context *context, const smith_nonzero_call *call);

#endif
