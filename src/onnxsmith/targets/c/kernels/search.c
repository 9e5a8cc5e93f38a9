#include "search.h"

#include <string.h>

static void merge(const uint64_t *keys, const int64_t *from, int64_t *to, int64_t first,
                  int64_t middle, int64_t end) {
    int64_t left = first, right = middle, at = first;
    while (left < middle && right < end) {
        const bool swap = keys[from[right]] < keys[from[left]];
        to[at++] = from[swap ? right : left];
        right += swap;
        left += !swap;
    }
    while (left < middle) to[at++] = from[left++];
    while (right < end) to[at++] = from[right++];
}

static void sort_rows(const void *job, int64_t first, int64_t last, int thread) {
    const smith_argsort_call *call = job;
    const int64_t count = call->columns;
    (void)thread;
    for (int64_t row = first; row < last; row++) {
        int64_t *const out = call->out + row * count, *from = out, *to = call->scratch + row * count;
        for (int64_t i = 0; i < count; i++) from[i] = i;
        for (int64_t run = 1; run < count; run *= 2) {
            for (int64_t at = 0; at < count; at += 2 * run)
                merge(call->keys + row * count, from, to, at, size_min(at + run, count),
                      size_min(at + 2 * run, count));
            int64_t *const merged = to;
            to = from;
            from = merged;
        }
        if (from != out) memcpy(out, from, (size_t)count * sizeof *out);
    }
}

void smith_argsort(smith_context *context, const smith_argsort_call *call) {
    smith_split(context, sort_rows, call, call->rows, 60.0 * call->columns);
}

void smith_nonzero(smith_context *context, const smith_nonzero_call *call) {
    int64_t found = 0;
    (void)context;
    for (int64_t i = 0; i < call->count; i++) {
        call->out[found] = i;
        found += call->flags[i] != 0;
    }
    *call->found = found;
}
