#include "library.h"

smith_context *smith_open(const void *weights, int threads, int (*poll)(void)) {
    smith_context *context = smith_create(weights, threads, smith_arena_bytes, smith_slot_count);
    if (context) context->poll = poll;
    return context;
}

void smith_close(smith_context *context) { smith_destroy(context); }

const char *smith_message(const smith_context *context) { return context->message; }

static const volatile smith_listeners *listeners;

void smith_listen(const volatile smith_listeners *given) { listeners = given; }

int smith_call(smith_context *context, void **data, int64_t *shapes, double *seconds) {
    int (*const poll)(void) = context->poll;
    if (listeners && !listeners->checks && listeners->current_thread() != listeners->main_thread)
        context->poll = NULL;
    struct smith_pool *const pool = context->pool;
    int status = smith_enter(context, pool);
    const double start = smith_now();
    if (!status) status = smith_run(context, data, shapes);
    *seconds = smith_now() - start;
    smith_leave(pool);
    context->poll = poll;
    return status;
}

void smith_seed(smith_context *context, uint64_t seed) { context->random_seed = seed; }

void smith_reset(smith_context *context) { context->resumed = 0; }

void *smith_memory(smith_context *context, int slot, double bytes, int64_t keep) {
    return smith_reserve(context, slot, bytes, keep) ? NULL : context->slots[slot].data;
}

int *smith_resumed(smith_context *context) { return &context->resumed; }

int64_t smith_watch(smith_context *context, smith_mark *marks, int64_t capacity) {
    const int64_t count = context->mark_count;
    context->marks = marks;
    context->mark_count = 0;
    context->mark_capacity = capacity;
    SMITH_DONE(context, -1, 0, 0);
    return count;
}
