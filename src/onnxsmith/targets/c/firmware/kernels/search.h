/* Kernels that give positions. They need no memory beside their results. */
#ifndef SMITH_SEARCH_H
#define SMITH_SEARCH_H

#include "runtime.h"

typedef struct {
    const void *keys; /* Unsigned, of `key_bytes`: 4 or 8. */
    int64_t *out;     /* [rows, count] */
    int32_t rows, columns, count, key_bytes;
} smith_heapsort_call;

/* The places of each row's least `count` keys, in ascending order; equal keys keep theirs. */
void smith_argsort(smith_context *context, const smith_heapsort_call *call);

typedef struct {
    const uint8_t *flags;
    int64_t *out, *found; /* Room for `count` positions, and how many there are. */
    int32_t count;
} smith_nonzero_call;

void smith_nonzero(smith_context *context, const smith_nonzero_call *call);

#endif
