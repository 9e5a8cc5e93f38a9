/* Kernels that give positions. */
#ifndef SMITH_SEARCH_H
#define SMITH_SEARCH_H

#include "runtime.h"

typedef struct {
    const void *keys; /* Unsigned, of `key_bytes`: 4 or 8. */
    int64_t *out;     /* [rows, count] */
    int64_t *scratch; /* [the lesser of rows and threads, columns, 4] */
    int64_t rows, columns, count, key_bytes;
} smith_argsort_call;

/* The places of each row's least `count` keys, in ascending order; equal keys keep theirs. */
void smith_argsort(smith_context *context, const smith_argsort_call *call);

typedef struct {
    const uint8_t *flags;
    int64_t *out, *found; /* Room for `count` positions, and how many there are. */
    int64_t count;
} smith_nonzero_call;

void smith_nonzero(smith_context *context, const smith_nonzero_call *call);

typedef struct {
    const float *boxes;   /* [boxes, 4]: two lows and two highs. */
    const int64_t *order; /* [count]: the candidates, best first. */
    const float *overlap;
    uint8_t *out;   /* [count]: whether each survives. */
    float *scratch; /* [5, count + LANES] */
    int64_t count, most;
} smith_suppress_call;

/* Keeps a candidate unless its intersection over union with one that was kept exceeds `overlap`. */
void smith_suppress(smith_context *context, const smith_suppress_call *call);

#endif
