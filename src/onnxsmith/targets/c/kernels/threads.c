/* A pool whose threads spin briefly and then sleep. Any number of callers may share it.
 *
 * A caller takes a board for one job, and posts a range of tasks on it for each thread. A thread
 * takes from the front of its own range, and then steals from the back of the others'. The caller
 * waits only for tasks that somebody has taken, so a thread that is asleep, busy with another board
 * or without a core delays nothing. Between distant cores each cache line that changes hands costs
 * a quarter of a microsecond, so a thread's range and its count of tasks done share one.
 *
 * Each further caller leaves one more thread asleep, so that the cores are not overfilled, and once
 * all sleep, callers wait their turn: more at once would finish no sooner, and would leave it to
 * the system's scheduler who is served last. */
#define _GNU_SOURCE
#include "library.h"

#if SMITH_THREADS
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#define SPIN_SECONDS 5e-4
/* Once no call has ended for this long, short calls stop waiting behind the long ones. */
#define PATIENCE_SECONDS 1.0
enum { POLL_NANOSECONDS = 50000000, NANOSECONDS = 1000000000 };
/* Another program may keep a yielded core for milliseconds, so the usual short waits yield none. */
enum { SPINS_BEFORE_YIELDING = 8192, SPINS_BETWEEN_YIELDS = 256 };
enum { STACK_BYTES = 1 << 20, BOARDS = 8, APART = 128 };
/* A job, and what it points to, lie close together on its caller's stack. */
enum { JOB_BYTES = 1024, LINE_BYTES = 64 };

typedef struct {
    _Alignas(APART) _Atomic uint64_t range; /* The next task in the low half, the end in the high. */
    /* Valid for whoever has taken a task from `range`. */
    smith_task task;
    const void *job;
    _Atomic int64_t done; /* All that this thread has ever run on this board, from any range. */
} posting;

/* The first stands for whichever caller has the board. */
typedef struct {
    posting postings[BOARDS];
    _Atomic bool asleep;
    _Atomic int callers_core;
    pthread_cond_t wake;
    smith_pool *pool;
    pthread_t thread;
    int index;
} worker;

typedef struct {
    _Alignas(APART) _Atomic bool taken;
    int64_t posted; /* Tasks, ever. */
} job_board;

typedef struct waiter {
    struct waiter *next;
    pthread_cond_t wake;
    bool admitted;
} waiter;

struct smith_pool {
    job_board boards[BOARDS];
    /* These change under `door`. */
    _Atomic int callers;
    waiter *line;
    double line_moved;
    pthread_mutex_t door;
    _Alignas(APART) _Atomic int boards_used;
    _Atomic int started;
    _Atomic bool stopping;
    int size, cores;
    const smith_context *owner; /* NULL if it is shared. */
    pthread_mutex_t lock;
    void *allocation;
    worker workers[];
};

static void relax(int spins) {
    if (spins >= SPINS_BEFORE_YIELDING && spins % SPINS_BETWEEN_YIELDS == 0) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#ifdef __linux__
static int this_core(void) { return sched_getcpu(); }

/* Linux often wakes a thread on its waker's core, above all in a virtual machine, and leaves it
 * there because it looks idle. The thread ends up as free to move as it was. */
static void leave_core(int core) {
    cpu_set_t allowed, others;
    if (core < 0 || core != this_core() || sched_getaffinity(0, sizeof allowed, &allowed)) return;
    others = allowed;
    CPU_CLR(core, &others);
    if (!sched_setaffinity(0, sizeof others, &others)) sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
static int this_core(void) { return -1; }
static void leave_core(int core) { (void)core; }
#endif

static bool is_empty(uint64_t range) { return (uint32_t)range == range >> 32; }

static void count_done(posting *own, int64_t count) {
    const int64_t before = atomic_load_explicit(&own->done, memory_order_relaxed);
    atomic_store_explicit(&own->done, before + count, memory_order_release);
}

static void fetch_job(const void *job) {
    for (uintptr_t at = 0; at < JOB_BYTES; at += LINE_BYTES)
        __builtin_prefetch((const void *)((uintptr_t)job + at));
}

static void work(smith_pool *pool, int board, int thread) {
    for (int step = 0; step < pool->size; step++) {
        posting *owner = &pool->workers[(thread + step) % pool->size].postings[board];
        uint64_t range = atomic_load(&owner->range);
        int64_t count = 0;
        while (!is_empty(range)) {
            const uint64_t rest = step ? range - ((uint64_t)1 << 32) : range + 1;
            if (!atomic_compare_exchange_weak(&owner->range, &range, rest)) continue;
            if (thread && !count) fetch_job(owner->job);
            owner->task(owner->job, (int64_t)(step ? rest >> 32 : (uint32_t)range), thread);
            count++;
            range = rest;
        }
        if (count) count_done(&pool->workers[thread].postings[board], count);
    }
}

static bool is_finished(smith_pool *pool, int board) {
    int64_t done = 0;
    for (int index = 0; index < pool->size; index++)
        done += atomic_load(&pool->workers[index].postings[board].done);
    return done == pool->boards[board].posted;
}

static bool has_work(worker *self, int board) {
    return !is_empty(atomic_load(&self->postings[board].range));
}

static bool is_idle(worker *self) {
    for (int board = atomic_load(&self->pool->boards_used); board--;)
        if (has_work(self, board)) return false;
    return !atomic_load(&self->pool->stopping);
}

static void wait_for_work(worker *self) {
    smith_pool *pool = self->pool;
    double deadline = 0;
    leave_core(atomic_load(&self->callers_core));
    for (int spins = 1; is_idle(self); spins++) {
        relax(spins);
        if (spins % SPINS_BETWEEN_YIELDS) continue;
        const double now = smith_now();
        if (deadline == 0) deadline = now + SPIN_SECONDS;
        if (now < deadline) continue;
        pthread_mutex_lock(&pool->lock);
        atomic_store(&self->asleep, true);
        /* Once woken it spins again, even if the work is gone: more is likely to follow. */
        if (is_idle(self)) pthread_cond_wait(&self->wake, &pool->lock);
        pthread_mutex_unlock(&pool->lock);
        leave_core(atomic_load(&self->callers_core));
        deadline = 0;
    }
}

static void *serve(void *argument) {
    worker *self = argument;
    smith_pool *pool = self->pool;
    while (wait_for_work(self), !atomic_load(&pool->stopping))
        for (int board = atomic_load(&pool->boards_used); board--;)
            if (has_work(self, board)) work(pool, board, self->index);
    return NULL;
}

static void wake(smith_pool *pool, int threads) {
    const int core = this_core();
    for (int index = 1; index < threads; index++) {
        worker *sleeper = &pool->workers[index];
        if (atomic_load(&sleeper->callers_core) != core) atomic_store(&sleeper->callers_core, core);
        if (!atomic_load(&sleeper->asleep)) continue;
        pthread_mutex_lock(&pool->lock);
        atomic_store(&sleeper->asleep, false);
        pthread_mutex_unlock(&pool->lock);
        pthread_cond_signal(&sleeper->wake);
    }
}

smith_pool *smith_open_pool(int threads, int cores) {
    char *allocation = calloc(1, APART + sizeof(smith_pool) + (size_t)threads * sizeof(worker));
    if (!allocation) return NULL;
    smith_pool *pool = (smith_pool *)(allocation + -(uintptr_t)allocation % APART);
    pool->allocation = allocation;
    pool->size = threads;
    pool->cores = cores;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_mutex_init(&pool->door, NULL);
    for (int index = 0; index < threads; index++) {
        pool->workers[index].pool = pool;
        pool->workers[index].index = index;
        pool->workers[index].callers_core = -1;
        pthread_cond_init(&pool->workers[index].wake, NULL);
    }
    return pool;
}

/* The tasks of a thread that could not be started are stolen by the others. */
static void start(smith_pool *pool) {
    int count = 0;
    if (!atomic_compare_exchange_strong(&pool->started, &count, 1)) return;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    for (count = 1; count < pool->size; count++) {
        worker *next = &pool->workers[count];
        if (pthread_create(&next->thread, &attributes, serve, next)) break;
    }
    pthread_attr_destroy(&attributes);
    atomic_store(&pool->started, count);
}

void smith_close_pool(smith_pool *pool) {
    atomic_store(&pool->stopping, true);
    wake(pool, pool->size);
    for (int index = 1; index < pool->started; index++)
        pthread_join(pool->workers[index].thread, NULL);
    for (int index = 0; index < pool->size; index++) pthread_cond_destroy(&pool->workers[index].wake);
    pthread_mutex_destroy(&pool->lock);
    pthread_mutex_destroy(&pool->door);
    free(pool->allocation);
}

void smith_use_pool(smith_context *context, smith_pool *pool) {
    smith_stop_threads(context);
    if (pool && pool->size == context->threads) context->pool = pool;
}

void smith_stop_threads(smith_context *context) {
    if (context->pool && context->pool->owner == context) smith_close_pool(context->pool);
    context->pool = NULL;
}

/* The spare one fills a core when the caller whose turn has come is woken on a busy one. */
static int most_callers(const smith_pool *pool) { return pool->cores + 1; }

/* The link of the line that points at this waiter, or for NULL its end. */
static waiter **link_to(smith_pool *pool, const waiter *wanted) {
    waiter **link = &pool->line;
    while (*link != wanted) link = &(*link)->next;
    return link;
}

static int wait_in_line(smith_context *context, smith_pool *pool) {
    waiter self = {.next = NULL};
    pthread_cond_init(&self.wake, NULL);
    if (!pool->line) pool->line_moved = smith_now();
    *link_to(pool, NULL) = &self;
    int status = SMITH_OK;
    while (!self.admitted && !status && smith_now() - pool->line_moved < PATIENCE_SECONDS) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_nsec += POLL_NANOSECONDS;
        until.tv_sec += until.tv_nsec / NANOSECONDS;
        until.tv_nsec %= NANOSECONDS;
        if (pthread_cond_timedwait(&self.wake, &pool->door, &until) == 0) continue;
        pthread_mutex_unlock(&pool->door);
        status = smith_poll_now(context);
        pthread_mutex_lock(&pool->door);
    }
    if (!self.admitted) {
        *link_to(pool, &self) = self.next;
        pool->callers++;
    }
    pthread_cond_destroy(&self.wake);
    return status;
}

int smith_enter(smith_context *context, smith_pool *pool) {
    if (!pool) return SMITH_OK;
    int status = SMITH_OK;
    pthread_mutex_lock(&pool->door);
    if (pool->line || pool->callers >= most_callers(pool)) status = wait_in_line(context, pool);
    else pool->callers++;
    pthread_mutex_unlock(&pool->door);
    return status;
}

void smith_leave(smith_pool *pool) {
    if (!pool) return;
    pthread_mutex_lock(&pool->door);
    waiter *next = pool->line;
    if (next) pool->line_moved = smith_now();
    if (next && pool->callers <= most_callers(pool)) {
        pool->line = next->next;
        next->admitted = true;
        pthread_cond_signal(&next->wake);
    } else {
        pool->callers--;
    }
    pthread_mutex_unlock(&pool->door);
}

/* Returns -1 if all are taken. */
static int take_board(smith_pool *pool) {
    for (int board = 0; board < BOARDS; board++) {
        if (atomic_exchange(&pool->boards[board].taken, true)) continue;
        int used = atomic_load(&pool->boards_used);
        while (used <= board && !atomic_compare_exchange_weak(&pool->boards_used, &used, board + 1))
            continue;
        return board;
    }
    return -1;
}

static bool share(smith_context *context, smith_task task, const void *job, int64_t count) {
    if (context->threads == 1 || count < 2 || count > INT32_MAX) return false;
    if (!context->pool) {
        if (!(context->pool = smith_open_pool(context->threads, context->threads))) return false;
        context->pool->owner = context;
    }
    smith_pool *pool = context->pool;
    const int threads = (int)size_min(pool->size, pool->cores + 1 - atomic_load(&pool->callers));
    const int board = threads > 1 ? take_board(pool) : -1;
    if (board < 0) return false;
    if (!atomic_load(&pool->started)) start(pool);
    /* The first task is the caller's without being posted. */
    const int64_t owners = size_min(threads, count);
    pool->boards[board].posted += count - 1;
    for (int64_t index = owners - 1; index >= 0; index--) {
        posting *owner = &pool->workers[index].postings[board];
        const uint64_t first = index ? count * index / owners : 1, end = count * (index + 1) / owners;
        if (first == end) continue;
        owner->task = task;
        owner->job = job;
        /* Nothing waits for this store. A thread that falls asleep meanwhile misses one job. */
        atomic_store_explicit(&owner->range, first | end << 32, memory_order_release);
    }
    wake(pool, threads);
    task(job, 0, 0);
    work(pool, board, 0);
    for (int spins = 1; !is_finished(pool, board); spins++) relax(spins);
    atomic_store_explicit(&pool->boards[board].taken, false, memory_order_release);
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
