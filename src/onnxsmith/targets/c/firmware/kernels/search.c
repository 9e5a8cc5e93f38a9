#include "search.h"

typedef struct {
    const smith_heapsort_call *call;
    int32_t start;
    int64_t *heap; /* Places in the row, with the one that sorts last at the root. */
} sorting;

static bool precedes(const sorting *row, int64_t a, int64_t b) {
    const uint32_t *narrow = row->call->keys;
    const uint64_t *wide = row->call->keys;
    const uint64_t x = row->call->key_bytes == 4 ? narrow[row->start + a] : wide[row->start + a];
    const uint64_t y = row->call->key_bytes == 4 ? narrow[row->start + b] : wide[row->start + b];
    return x < y || (x == y && a < b);
}

/* Puts `place` where it belongs, at or below `node`. */
static void sift(const sorting *row, int32_t node, int32_t size, int64_t place) {
    for (int32_t child; (child = 2 * node + 1) < size; node = child) {
        child += child + 1 < size && precedes(row, row->heap[child], row->heap[child + 1]);
        if (precedes(row, row->heap[child], place)) break;
        row->heap[node] = row->heap[child];
    }
    row->heap[node] = place;
}

void smith_argsort(smith_context *context, const smith_heapsort_call *call) {
    const int32_t count = call->count;
    (void)context;
    for (int32_t index = 0; index < call->rows && count; index++) {
        const sorting row = {call, index * call->columns, call->out + index * count};
        for (int32_t place = count - 1; place >= 0; place--) sift(&row, place, count, place);
        for (int32_t place = count; place < call->columns; place++)
            if (precedes(&row, place, row.heap[0])) sift(&row, 0, count, place);
        for (int32_t size = count - 1; size > 0; size--) {
            const int64_t last = row.heap[0];
            sift(&row, 0, size, row.heap[size]);
            row.heap[size] = last;
        }
    }
}

void smith_nonzero(smith_context *context, const smith_nonzero_call *call) {
    int32_t found = 0;
    (void)context;
    for (int32_t place = 0; place < call->count; place++)
        if (call->flags[place]) call->out[found++] = place;
    *call->found = found;
}
