/* The interface of a built model, whatever its inputs and outputs. It is part of the library
 * format: functions may be added, but none may change.
 *
 * `data` has a pointer for each input and then each output, to dense row-major elements, and
 * `shapes` has all their sizes in the same order. */
#ifndef SMITH_LIBRARY_H
#define SMITH_LIBRARY_H

#include "runtime.h"

#if defined(_WIN32)
#define SMITH_PUBLIC __declspec(dllexport)
#else
#define SMITH_PUBLIC __attribute__((visibility("default")))
#endif

/* The generated code defines these. */

extern const double smith_arena_bytes;
extern const int smith_slot_count;

/* JSON: the type and rank of each input and output, the size of the weights, the steps, and
 * where any state lies. */
SMITH_PUBLIC const char *smith_describe(void);

/* Checks the inputs' sizes and writes the outputs', with -1 for those that depend on data. */
SMITH_PUBLIC int smith_shapes(smith_context *context, int64_t *shapes);

/* Writes the outputs where their pointers say. One with a size that depends on data, or with a
 * NULL pointer, stays in the context until the next call, and its pointer and sizes are set. */
SMITH_PUBLIC int smith_run(smith_context *context, void **data, int64_t *shapes);

/* These are the same for every model. */

/* A context serves one caller at a time. `poll` may be NULL. Returns NULL if memory runs out. */
SMITH_PUBLIC smith_context *smith_open(const void *weights, int threads, int (*poll)(void));
SMITH_PUBLIC void smith_close(smith_context *context);
SMITH_PUBLIC const char *smith_message(const smith_context *context);

/* Who may stop a call: signals reach only one thread, and any other may have checks to make. */
typedef struct {
    unsigned long (*current_thread)(void);
    unsigned long main_thread;
    int checks;
} smith_listeners;
SMITH_PUBLIC void smith_listen(const volatile smith_listeners *listeners);

/* `smith_run` in its turn among a pool's callers, which also tells how long it ran. It polls only
 * if somebody listens. */
SMITH_PUBLIC int smith_call(smith_context *context, void **data, int64_t *shapes, double *seconds);

/* For the random operators that have no seed of their own. */
SMITH_PUBLIC void smith_seed(smith_context *context, uint64_t seed);

#if SMITH_THREADS
/* A context has threads of its own, unless it uses a pool of its size, which must outlive it. The
 * pool's threads and its callers share `cores`. Returns NULL if memory runs out. */
typedef struct smith_pool smith_pool;
SMITH_PUBLIC smith_pool *smith_open_pool(int threads, int cores);
SMITH_PUBLIC void smith_close_pool(smith_pool *pool);
SMITH_PUBLIC void smith_use_pool(smith_context *context, smith_pool *pool);
/* Waits for the caller's turn. It must leave again, even if it was interrupted while it waited. */
int smith_enter(smith_context *context, smith_pool *pool);
void smith_leave(smith_pool *pool);
#else
#define smith_enter(context, pool) SMITH_OK
#define smith_leave(pool) (void)(pool)
#endif

/* Makes the next call start from the empty state. A model's state lives in the context, and is in
 * neither `data` nor `shapes`. A call that fails leaves it as it was. */
SMITH_PUBLIC void smith_reset(smith_context *context);

/* For changing the state from outside. The first gives a slot, with room for `bytes` and with its
 * first `keep` bytes as they were, or NULL. The second gives the flag that there is a state. */
SMITH_PUBLIC void *smith_memory(smith_context *context, int slot, double bytes, int64_t keep);
SMITH_PUBLIC int *smith_resumed(smith_context *context);

/* Sends a mark for each later step to `marks`, starting with one for now, or with NULL stops that.
 * Returns how many marks were made since the last call. */
SMITH_PUBLIC int64_t smith_watch(smith_context *context, smith_mark *marks, int64_t capacity);

#endif
