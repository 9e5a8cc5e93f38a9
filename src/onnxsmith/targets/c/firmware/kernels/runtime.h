/* What generated firmware stands on: its context, and arithmetic on sizes. */
#ifndef SMITH_RUNTIME_H
#define SMITH_RUNTIME_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "config.h"

#ifdef __GNUC__
#define SMITH_INLINE static inline __attribute__((always_inline, unused))
/* Keeps a step's frame off the stack while the others run. */
#define SMITH_STEP static __attribute__((noinline))
#else
#define SMITH_INLINE static inline
#define SMITH_STEP static
#endif

/* As in model.h. */
enum { SMITH_OK = 0, SMITH_REQUIREMENT = 2, SMITH_BAD_INDEX = 3, SMITH_NO_MEMORY = 4 };

typedef struct {
    uint64_t random_seed, random_draws;
    char *arena;
    const char *message;
    int status;
    int resumed; /* Whether it holds the state that an earlier call left. */
#if SMITH_MESSAGE_BYTES
    char text[SMITH_MESSAGE_BYTES];
#endif
} smith_context;

/* `data` has the inputs. `shapes` gets those sizes of the outputs that depend on data. */
int smith_run(smith_context *context, void **data, int64_t *shapes);

/* Records the call's first failure and returns `status`. Each '#' stands for one of `numbers`,
 * and "\\#" for itself. */
int smith_fail(smith_context *context, int status, const char *message, const int64_t *numbers);

#define SMITH_TRY(call)              \
    do {                             \
        const int status_ = (call);  \
        if (status_) return status_; \
    } while (0)

SMITH_INLINE int smith_poll(const smith_context *context) { return context->status; }

/* Only for a number that is read from data, has no bound, and is computed with as a size. */
SMITH_INLINE int smith_check_size(smith_context *context, double size) {
    if (-9e18 < size && size < 9e18) return SMITH_OK;
    return smith_fail(context, SMITH_NO_MEMORY, "a size overflows 64 bits", NULL);
}

SMITH_INLINE int64_t size_min(int64_t a, int64_t b) { return a < b ? a : b; }
SMITH_INLINE int64_t size_max(int64_t a, int64_t b) { return a > b ? a : b; }

/* Rounds down, and gives 0 for a divisor of 0. */
SMITH_INLINE int64_t size_div(int64_t a, int64_t b) {
    if (b == 0 || b == -1) return a * b;
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

/* An index from data, counted from the front. A bad one fails the call and reads element 0. */
SMITH_INLINE int32_t smith_index(smith_context *context, int64_t index, int32_t size,
                                 const char *message) {
    if (-size <= index && index < size) return (int32_t)index + (index < 0 ? size : 0);
    smith_fail(context, SMITH_BAD_INDEX, message, (int64_t[]){index, size});
    return 0;
}

#endif
