/* A pool whose threads spin briefly and then sleep.
 *
 * Each thread owns a range of tasks, takes from its front, and then steals from the back of the
 * others'. The caller waits only for tasks that somebody has taken, so a thread that is asleep or
 * has lost its core delays nothing. */
#define _DEFAULT_SOURCE
#include "runtime.h"

#if SMITH_THREADS
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#define SPIN_SECONDS 5e-4
enum { SPINS_BETWEEN_YIELDS = 256, STACK_BYTES = 1 << 20 };

typedef struct {
    _Atomic uint64_t range; /* The next task in the low half, the end in the high half. */
    /* Valid for whoever has taken a task from `range`. */
    smith_task task;
    const void *job;
    struct smith_pool *pool;
    pthread_t thread;
    int index;
    char own_cache_lines[128];
} worker;

typedef struct smith_pool {
    _Atomic int64_t done;
    char own_cache_lines[128];
    _Atomic int sleepers;
    _Atomic bool stopping;
    int size, started;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    char apart[128];
    worker workers[];
} smith_pool;

static void relax(int spins) {
    if (spins % SPINS_BETWEEN_YIELDS == 0) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static bool is_empty(uint64_t range) { return (uint32_t)range == range >> 32; }

/* Returns how many tasks this thread ran. */
static int64_t work(smith_pool *pool, int thread) {
    int64_t count = 0;
    for (int step = 0; step < pool->size; step++) {
        worker *owner = &pool->workers[(thread + step) % pool->size];
        uint64_t range = atomic_load(&owner->range);
        while (!is_empty(range)) {
            const uint64_t rest = step ? range - ((uint64_t)1 << 32) : range + 1;
            if (!atomic_compare_exchange_weak(&owner->range, &range, rest)) continue;
            owner->task(owner->job, (int64_t)(step ? rest >> 32 : (uint32_t)range), thread);
            count++;
            range = rest;
        }
    }
    return count;
}

static bool is_idle(worker *self) {
    return is_empty(atomic_load(&self->range)) && !atomic_load(&self->pool->stopping);
}

static void wait_for_work(worker *self) {
    smith_pool *pool = self->pool;
    double deadline = 0;
    for (int spins = 1; is_idle(self); spins++) {
        relax(spins);
        if (spins % SPINS_BETWEEN_YIELDS) continue;
        const double now = smith_now();
        if (deadline == 0) deadline = now + SPIN_SECONDS;
        if (now < deadline) continue;
        pthread_mutex_lock(&pool->lock);
        atomic_fetch_add(&pool->sleepers, 1);
        /* Once woken it spins again, even if the work is gone: more is likely to follow. */
        if (is_idle(self)) pthread_cond_wait(&pool->wake, &pool->lock);
        pthread_mutex_unlock(&pool->lock);
        deadline = 0;
    }
}

static void *serve(void *argument) {
    worker *self = argument;
    while (wait_for_work(self), !atomic_load(&self->pool->stopping))
        atomic_fetch_add(&self->pool->done, work(self->pool, self->index));
    return NULL;
}

static void wake_all(smith_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    atomic_store(&pool->sleepers, 0);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
}

/* The tasks of a thread that could not be started are stolen by the others. */
static smith_pool *start(int size) {
    smith_pool *pool = calloc(1, sizeof *pool + (size_t)size * sizeof(worker));
    if (!pool) return NULL;
    pool->size = size;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    for (pool->started = 1; pool->started < size; pool->started++) {
        worker *next = &pool->workers[pool->started];
        next->pool = pool;
        next->index = pool->started;
        if (pthread_create(&next->thread, &attributes, serve, next)) break;
    }
    pthread_attr_destroy(&attributes);
    return pool;
}

void smith_stop_threads(smith_context *context) {
    smith_pool *pool = context->pool;
    if (!pool) return;
    atomic_store(&pool->stopping, true);
    wake_all(pool);
    for (int index = 1; index < pool->started; index++)
        pthread_join(pool->workers[index].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
    context->pool = NULL;
}

static bool share(smith_context *context, smith_task task, const void *job, int64_t count) {
    if (context->threads == 1 || count < 2 || count > INT32_MAX) return false;
    if (!context->pool && !(context->pool = start(context->threads))) return false;
    smith_pool *pool = context->pool;
    const int64_t owners = size_min(pool->size, count);
    const int64_t before = atomic_load(&pool->done);
    for (int64_t index = owners - 1; index >= 0; index--) {
        worker *owner = &pool->workers[index];
        const uint64_t first = count * index / owners, end = count * (index + 1) / owners;
        owner->task = task;
        owner->job = job;
        atomic_store(&owner->range, first | end << 32);
    }
    if (atomic_load(&pool->sleepers)) wake_all(pool);
    const int64_t target = before + count - work(pool, 0);
    for (int spins = 1; atomic_load(&pool->done) != target; spins++) relax(spins);
    return true;
}
#else
void smith_stop_threads(smith_context *context) { (void)context; }
#endif

void smith_parallel(smith_context *context, smith_task task, const void *job, int64_t count) {
#if SMITH_THREADS
    if (share(context, task, job, count)) return;
#endif
    (void)context;
    for (int64_t index = 0; index < count; index++) task(job, index, 0);
}
