/* The context of one caller: its memory, its threads and its last error. */
#ifndef SMITH_RUNTIME_H
#define SMITH_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "config.h"

#define SMITH_INLINE static inline __attribute__((always_inline, unused))

/* The next loop's steps touch different elements. */
#if defined(__clang__)
#pragma clang diagnostic ignored "-Wpass-failed"
#define SMITH_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#define SMITH_UNROLL _Pragma("clang loop unroll(full)")
#define SMITH_ROLLED
#define SMITH_UNROLL_VECTORS
#else
#define SMITH_INDEPENDENT _Pragma("GCC ivdep")
#define SMITH_UNROLL _Pragma("GCC unroll 36")
#define SMITH_ROLLED _Pragma("GCC unroll 1") /* Once unrolled, a reduction is not vectorised. */
#define SMITH_UNROLL_VECTORS _Pragma("GCC unroll 4") /* Too few to apply before vectorising. */
#endif

/* On Windows, gcc aligns the stack to only 16 bytes and yet spills wider vectors with aligned
 * moves (its bug 54412). These macros have the assembler write unaligned ones, which are as fast. */
#if defined(_WIN64) && defined(__AVX__) && !defined(__clang__)
#define SMITH_RENAME(from, to) ".macro " #from " all:vararg\n" #to " \\all\n.endm\n"
__asm__(".ifndef .Lsmith_unaligned\n.set .Lsmith_unaligned, 1\n"
        SMITH_RENAME(vmovaps, vmovups) SMITH_RENAME(vmovapd, vmovupd) SMITH_RENAME(vmovdqa, vmovdqu)
        SMITH_RENAME(vmovdqa32, vmovdqu32) SMITH_RENAME(vmovdqa64, vmovdqu64) ".endif");
#endif

/* These numbers are part of the library format. */
enum {
    SMITH_OK = 0,
    SMITH_MISMATCH = 1,    /* An input's shape is not the declared one. */
    SMITH_REQUIREMENT = 2, /* Sizes or values that the model cannot work with. */
    SMITH_BAD_INDEX = 3,
    SMITH_NO_MEMORY = 4,
    SMITH_INTERRUPTED = 5,
};

/* Storage that only grows, for values whose size is not known when compiling. */
typedef struct {
    void *data, *allocation;
    size_t capacity;
} smith_slot;

/* When a step ended, and the work that it did. */
typedef struct {
    double seconds, step, flops, bytes;
} smith_mark;

typedef struct smith_context {
    const char *weights;
    char *arena;       /* Values of known size. */
    smith_slot *slots; /* The first holds the arena. */
    int slot_count, threads;
    struct smith_pool *pool;
    uint64_t random_seed, random_draws;
    int (*poll)(void); /* Asked between steps; non-zero stops the call. */
    double next_poll;
    smith_mark *marks;
    int64_t mark_count, mark_capacity;
    int resumed; /* Whether it holds the state that an earlier call left. */
    int status;
    char message[512];
} smith_context;

/* Returns NULL if memory runs out. */
smith_context *smith_create(const void *weights, int threads, double arena_bytes, int slot_count);
void smith_destroy(smith_context *context);

/* Records the call's first failure and returns `status`. Each '#' stands for one of `numbers`,
 * and "\\#" for itself. */
int smith_fail(smith_context *context, int status, const char *message, const int64_t *numbers);

/* An input's size must lie within bounds, and equal the one at `twin`. */
typedef struct {
    int64_t low, high, twin;
    const char *message;
} smith_size_rule;
int smith_check_sizes(smith_context *context, const int64_t *shapes, const smith_size_rule *rules,
                      int count);

/* Refuses a size that int64_t cannot hold. */
SMITH_INLINE int smith_check_size(smith_context *context, double size) {
    if (__builtin_expect(__builtin_fabs(size) < 9e18, 1)) return SMITH_OK;
    return smith_fail(context, SMITH_NO_MEMORY, "not enough memory: a size overflows 64 bits", NULL);
}

/* Sizes come as doubles, which cannot overflow. The first `keep` bytes survive. */
int smith_grow(smith_context *context, smith_slot *slot, double bytes, int64_t keep);
SMITH_INLINE int smith_reserve(smith_context *context, int slot, double bytes, int64_t keep) {
    smith_slot *place = &context->slots[slot];
    return bytes < (double)place->capacity ? SMITH_OK : smith_grow(context, place, bytes, keep);
}

SMITH_INLINE void smith_swap(smith_context *context, int a, int b) {
    const smith_slot first = context->slots[a];
    context->slots[a] = context->slots[b];
    context->slots[b] = first;
}

double smith_now(void);
/* Lets the caller stop the call. The first asks it only now and then. */
int smith_poll(smith_context *context);
int smith_poll_now(smith_context *context);
void smith_record(smith_context *context, int step, double flops, double bytes);

#define SMITH_TRY(call)              \
    do {                             \
        const int status_ = (call);  \
        if (status_) return status_; \
    } while (0)

#define SMITH_DONE(context, step, flops, bytes) \
    if ((context)->marks) smith_record(context, step, flops, bytes)

/* Runs tasks 0 to count - 1. Each thread starts with a run of neighbouring tasks, the same in
 * every call, so it finds its part of the last result in its own cache. */
typedef void (*smith_task)(const void *job, int64_t task, int thread);
void smith_parallel(smith_context *context, smith_task task, const void *job, int64_t count);
void smith_stop_threads(smith_context *context);

/* How many threads are worth using for about this many processor cycles. Handing over a task takes
 * under a microsecond, but its data may take several more to cross between distant cores. */
SMITH_INLINE int smith_threads_for(const smith_context *context, double cycles) {
    const double worth = cycles / 30000;
    return worth < 1 ? 1 : worth < context->threads ? (int)worth : context->threads;
}

/* The same for a layer of an image that is cut into bands. Those of one layer after another stay
 * with their threads, so only their borders cross. */
SMITH_INLINE int smith_threads_for_bands(const smith_context *context, double cycles) {
    return smith_threads_for(context, 3 * cycles);
}

/* Runs `count` items as tasks that each cover a range of them. */
typedef void (*smith_span)(const void *job, int64_t first, int64_t last, int thread);
void smith_split(smith_context *context, smith_span span, const void *job, int64_t count,
                 double cycles_each);

/* A generated loop, over a block of its rows and columns. */
typedef union {
    const void *data;
    int64_t size;
} smith_value;
typedef void (*smith_loop)(const smith_value *values, int64_t row, int64_t row_end, int64_t first,
                           int64_t last);
void smith_run_loop(smith_context *context, smith_loop loop, const smith_value *values,
                    int64_t rows, int64_t columns, double cycles_each);

/* Takes the line from other cores too. An x86 processor that lacks the instruction ignores it. */
SMITH_INLINE void smith_fetch_to_write(const void *address) {
#ifdef __x86_64__
    __asm__ volatile("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

SMITH_INLINE int64_t size_min(int64_t a, int64_t b) { return a < b ? a : b; }
SMITH_INLINE int64_t size_max(int64_t a, int64_t b) { return a > b ? a : b; }
SMITH_INLINE int64_t size_ceil(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* Rounds down, and gives 0 for a divisor of 0. */
SMITH_INLINE int64_t size_div(int64_t a, int64_t b) {
    if (b == 0 || b == -1) return a * b;
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

/* An index from data, counted from the front. A bad one fails the call and reads element 0. */
SMITH_INLINE int64_t smith_index(const void *context, int64_t index, int64_t size,
                                 const void *message) {
    if (__builtin_expect((uint64_t)index < (uint64_t)size, 1)) return index;
    if (index < 0 && index >= -size) return index + size;
    smith_fail((smith_context *)context, SMITH_BAD_INDEX, message, (int64_t[]){index, size});
    return 0;
}

#endif
