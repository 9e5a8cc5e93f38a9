#include "search.h"

#include <string.h>

#include "vector.h"

enum { SHORT_SORT = 48, DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, GROUP = 32, FEW_KEPT = 24 };

typedef struct {
    uint64_t key;
    int64_t place;
} entry;

SMITH_INLINE uint64_t key_at(bool wide, const void *keys, int64_t place) {
    return wide ? ((const uint64_t *)keys)[place] : ((const uint32_t *)keys)[place];
}

/* Into the `count` that are in order, after all that are equal. */
SMITH_INLINE void insert(entry *entries, int64_t count, entry item) {
    for (; count && entries[count - 1].key > item.key; count--) entries[count] = entries[count - 1];
    entries[count] = item;
}

/* Stable, by radix, over only the digits in which the keys differ. Returns `from` or `to`. */
static entry *sort(entry *from, entry *to, int64_t count) {
    if (count <= SHORT_SORT) {
        for (int64_t done = 1; done < count; done++) insert(from, done, from[done]);
        return from;
    }
    uint64_t least = UINT64_MAX, differing = 0;
    for (int64_t i = 0; i < count; i++) least = from[i].key < least ? from[i].key : least;
    for (int64_t i = 0; i < count; i++) differing |= from[i].key - least;
    while (differing) {
        const int shift = __builtin_ctzll(differing);
        differing &= ~((uint64_t)(DIGITS - 1) << shift);
        size_t starts[DIGITS] = {0};
        for (int64_t i = 0; i < count; i++) starts[(from[i].key - least) >> shift & (DIGITS - 1)]++;
        for (size_t digit = 0, total = 0; digit < DIGITS; digit++)
            total += starts[digit], starts[digit] = total - starts[digit];
        for (int64_t i = 0; i < count; i++)
            to[starts[(from[i].key - least) >> shift & (DIGITS - 1)]++] = from[i];
        entry *const sorted = to;
        to = from, from = sorted;
    }
    return from;
}

/* Once `count` keys are held, only a lesser one than their greatest matters, and most groups have
 * none. A few are kept in order as they come; more gather until there are three times as many. */
SMITH_INLINE const entry *select_least(bool wide, const void *keys, int64_t columns, int64_t count,
                                       entry *held, entry *spare) {
    int64_t size = count <= FEW_KEPT ? count : size_min(3 * count, columns), at = size;
    for (int64_t i = 0; i < size; i++) held[i] = (entry){key_at(wide, keys, i), i};
    for (;;) {
        if (sort(held, spare, size) == spare) memcpy(held, spare, (size_t)count * sizeof *held);
        if (at >= columns) return held;
        uint64_t bar = held[count - 1].key;
        for (size = count; at < columns && size < 3 * count; at += GROUP) {
            const int64_t length = size_min(GROUP, columns - at);
            uint32_t less = 0;
            if (length == GROUP)
                SMITH_ROLLED for (int i = 0; i < GROUP; i++)
                    less |= (uint32_t)(wide ? key_at(true, keys, at + i) < bar
                                            : (uint32_t)key_at(false, keys, at + i) < (uint32_t)bar) << i;
            else less = (1u << length) - 1;
            for (; less; less &= less - 1) {
                const int64_t place = at + __builtin_ctz(less);
                const entry item = {key_at(wide, keys, place), place};
                if (item.key >= bar) continue;
                if (count > FEW_KEPT) held[size++] = item;
                else insert(held, count - 1, item), bar = held[count - 1].key;
            }
        }
    }
}

typedef struct {
    const smith_argsort_call *call;
    bool scratch_by_row;
} sort_job;

static void sort_rows(const void *shared, int64_t first, int64_t last, int thread) {
    const sort_job *job = shared;
    const smith_argsort_call *call = job->call;
    const int64_t columns = call->columns, count = call->count;
    entry *const held = (entry *)call->scratch + (job->scratch_by_row ? first : thread) * 2 * columns;
    for (int64_t row = first; row < last; row++) {
        const char *keys = (const char *)call->keys + row * columns * call->key_bytes;
        const entry *least = call->key_bytes == 8
                                 ? select_least(true, keys, columns, count, held, held + columns)
                                 : select_least(false, keys, columns, count, held, held + columns);
        for (int64_t i = 0; i < count; i++) call->out[row * count + i] = least[i].place;
    }
}

void smith_argsort(smith_context *context, const smith_argsort_call *call) {
    const sort_job job = {call, call->rows < context->threads};
    if (call->count) smith_split(context, sort_rows, &job, call->rows, call->columns + 100.0 * call->count);
}

/* Bit i is set if flag i of the eight is. */
SMITH_INLINE uint64_t pack_flags(const uint8_t *flags) {
    const uint64_t low_bits = 0x7f7f7f7f7f7f7f7fu;
    uint64_t word;
    memcpy(&word, flags, sizeof word);
    word = (((word & low_bits) + low_bits) | word) & ~low_bits;
    return word * 0x0002040810204081u >> 56;
}

void smith_nonzero(smith_context *context, const smith_nonzero_call *call) {
    const uint8_t *flags = call->flags;
    const int64_t count = call->count;
    int64_t *out = call->out, at = 0;
    (void)context;
    for (; at + 64 <= count; at += 64) {
        uint64_t set = 0;
        SMITH_UNROLL for (int part = 0; part < 64; part += 8) set |= pack_flags(flags + at + part) << part;
        for (; set; set &= set - 1) *out++ = at + __builtin_ctzll(set);
    }
    for (; at < count; at++)
        if (flags[at]) *out++ = at;
    *call->found = out - call->out;
}

void smith_suppress(smith_context *context, const smith_suppress_call *call) {
    const int64_t stride = size_min(call->count, call->most) + LANES;
    const float overlap = *call->overlap;
    float *const edges = call->scratch, *const areas = edges + 4 * stride;
    const vec zero = {0};
    (void)context;
    memset(call->out, 0, (size_t)call->count);
    for (int64_t at = 0, kept = 0; at < call->count && kept < call->most; at++) {
        const float *box = call->boxes + 4 * call->order[at];
        const float area = (box[2] - box[0]) * (box[3] - box[1]);
        if (kept % LANES == 0) /* An empty box overlaps nothing. */
            for (int part = 0; part < 5; part++) vec_store(edges + part * stride + kept, zero);
        vec_int too_close = {0};
        for (int64_t other = 0; other < kept; other += LANES) {
            vec shared = vec_splat(1);
            SMITH_UNROLL for (int axis = 0; axis < 2; axis++) {
                const float *low = edges + axis * stride + other, *high = low + 2 * stride;
                shared *= vec_max(zero, vec_min(vec_load(high), vec_splat(box[axis + 2])) -
                                            vec_max(vec_load(low), vec_splat(box[axis])));
            }
            too_close |= shared / (area + vec_load(areas + other) - shared) > overlap;
        }
        int32_t any = 0;
        for (int lane = 0; lane < LANES; lane++) any |= too_close[lane];
        if (any) continue;
        for (int part = 0; part < 4; part++) edges[part * stride + kept] = box[part];
        areas[kept++] = area;
        call->out[at] = 1;
    }
}
