#define _DEFAULT_SOURCE
#include "runtime.h"

#include <string.h>

#if SMITH_HEAP
#include <stdlib.h>
#include <time.h>
#ifdef __linux__
#include <sys/mman.h>
#endif

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };

smith_context *smith_create(const void *weights, int threads, double arena_bytes, int slot_count) {
    smith_context *context = calloc(1, sizeof *context + (size_t)slot_count * sizeof(smith_slot));
    if (!context) return NULL;
    context->weights = weights;
    context->threads = SMITH_THREADS && threads > 1 ? (int)size_min(threads, 1024) : 1;
    context->slots = (smith_slot *)(context + 1);
    context->slot_count = slot_count;
    context->random_seed = (uint64_t)(smith_now() * 1e9) ^ (uint64_t)(uintptr_t)context;
    if (smith_reserve(context, 0, arena_bytes, 0)) {
        free(context);
        return NULL;
    }
    context->arena = context->slots[0].data;
    return context;
}

void smith_destroy(smith_context *context) {
    if (!context) return;
    smith_stop_threads(context);
    for (int slot = 0; slot < context->slot_count; slot++) free(context->slots[slot].allocation);
    free(context);
}

int smith_grow(smith_context *context, smith_slot *slot, double bytes, int64_t keep) {
    /* What grows once tends to grow again: a cache of keys, a loop's results. */
    const double wanted = CACHE_LINE + (keep ? 2 * bytes : slot->capacity ? 1.25 * bytes : bytes);
    const size_t alignment = wanted >= HUGE_PAGE / 2 ? HUGE_PAGE : CACHE_LINE;
    size_t capacity = 0;
    char *allocation = NULL;
    if (wanted < (double)(SIZE_MAX / 4)) {
        capacity = ((size_t)wanted + alignment - 1) / alignment * alignment;
        allocation = malloc(capacity + alignment);
    }
    if (!allocation) {
        const int64_t megabytes = bytes < 1e24 ? (int64_t)(bytes / 1e6) : INT64_MAX;
        return smith_fail(context, SMITH_NO_MEMORY, "not enough memory for # MB", &megabytes);
    }
    char *data = allocation + (-(uintptr_t)allocation & (alignment - 1));
#ifdef MADV_HUGEPAGE
    if (alignment == HUGE_PAGE) madvise(data, capacity, MADV_HUGEPAGE);
#endif
    if (keep) memcpy(data, slot->data, (size_t)keep);
    free(slot->allocation);
    *slot = (smith_slot){data, allocation, capacity};
    return SMITH_OK;
}

double smith_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Where there is a clock that only counts ticks, it is several times as quick to read. */
static double rough_now(void) {
#ifdef CLOCK_MONOTONIC_COARSE
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
#else
    return smith_now();
#endif
}

int smith_poll(smith_context *context) {
    if (!context->poll) return SMITH_OK;
    const double now = rough_now();
    if (now < context->next_poll) return SMITH_OK;
    context->next_poll = now + 0.05;
    return smith_poll_now(context);
}

int smith_poll_now(smith_context *context) {
    if (!context->poll || !context->poll()) return SMITH_OK;
    return smith_fail(context, SMITH_INTERRUPTED, "interrupted", NULL);
}

void smith_record(smith_context *context, int step, double flops, double bytes) {
    if (context->mark_count < context->mark_capacity)
        context->marks[context->mark_count++] = (smith_mark){smith_now(), step, flops, bytes};
}
#else
int smith_poll(smith_context *context) { return context->status; }
#endif

static char *write_number(char *out, int64_t number) {
    char digits[20];
    int count = 0;
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    do digits[count++] = (char)('0' + rest % 10);
    while (rest /= 10);
    if (number < 0) *out++ = '-';
    while (count) *out++ = digits[--count];
    return out;
}

int smith_fail(smith_context *context, int status, const char *message, const int64_t *numbers) {
#if SMITH_THREADS
    if (__atomic_exchange_n(&context->status, status, __ATOMIC_RELAXED)) return status;
#else
    if (context->status) return status;
    context->status = status;
#endif
    char *out = context->message, *const end = out + sizeof context->message - 22;
    for (; *message && out < end; message++) {
        if (*message == '#') out = write_number(out, *numbers++);
        else *out++ = message[0] == '\\' && message[1] == '#' ? *++message : *message;
    }
    *out = '\0';
    return status;
}

int smith_check_sizes(smith_context *context, const int64_t *shapes, const smith_size_rule *rules,
                      int count) {
    for (int index = 0; index < count; index++) {
        const int64_t size = shapes[index], twin = shapes[rules[index].twin];
        if (size < rules[index].low || size > rules[index].high || size != twin)
            return smith_fail(context, SMITH_MISMATCH, rules[index].message, (int64_t[]){size, twin});
    }
    return SMITH_OK;
}

typedef struct {
    smith_span span;
    const void *job;
    int64_t count, tasks;
} split_job;

static void run_span(const void *shared, int64_t task, int thread) {
    const split_job *split = shared;
    const int64_t count = split->count, tasks = split->tasks;
    split->span(split->job, count * task / tasks, count * (task + 1) / tasks, thread);
}

void smith_split(smith_context *context, smith_span span, const void *job, int64_t count,
                 double cycles_each) {
    const double cycles = (double)count * cycles_each;
    const int threads = smith_threads_for(context, cycles);
    if (threads > 1 && count > 1) {
        /* Long jobs get spare tasks, for whichever thread is ahead. */
        const int64_t each = cycles > 4e6 * threads ? 32 : cycles > 1e5 * threads ? 8 : 1;
        const split_job split = {span, job, count, size_min(count, threads * each)};
        smith_parallel(context, run_span, &split, split.tasks);
    } else if (count > 0) {
        span(job, 0, count, 0);
    }
}

typedef struct {
    smith_loop loop;
    const smith_value *values;
    int64_t rows, columns;
} loop_job;

/* Even the shortest row has to find its place, and touches a cache line. */
enum { COLUMN_BLOCK = 64, ROW_CYCLES = 16 };

static void run_rows(const void *shared, int64_t first, int64_t last, int thread) {
    const loop_job *job = shared;
    (void)thread;
    job->loop(job->values, first, last, 0, job->columns);
}

static void run_columns(const void *shared, int64_t first, int64_t last, int thread) {
    const loop_job *job = shared;
    (void)thread;
    job->loop(job->values, 0, job->rows, first * COLUMN_BLOCK,
              size_min(last * COLUMN_BLOCK, job->columns));
}

void smith_run_loop(smith_context *context, smith_loop loop, const smith_value *values,
                    int64_t rows, int64_t columns, double cycles_each) {
    if (rows <= 0 || columns <= 0) return;
    const loop_job job = {loop, values, rows, columns};
    const int64_t blocks = size_ceil(columns, COLUMN_BLOCK);
    if (rows >= 4 * context->threads || rows >= blocks)
        smith_split(context, run_rows, &job, rows, (double)columns * cycles_each + (cycles_each ? ROW_CYCLES : 0));
    else
        smith_split(context, run_columns, &job, blocks, (double)rows * COLUMN_BLOCK * cycles_each);
}
