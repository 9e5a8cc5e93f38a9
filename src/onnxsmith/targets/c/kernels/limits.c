/* What this machine can do at best, to set a profile against. */
#include <string.h>

#include "library.h"
#include "vector.h"

enum { CHAINS = 6 * SMITH_TILE_VECTORS, STEPS = 1 << 20, STREAMS = 4, ROUNDS = 8 };
static volatile float sink = 1;

static void multiply(const void *job, int64_t task, int thread) {
    const vec factor = vec_splat(sink * 0.5f);
    vec sums[CHAINS], total = {0};
    (void)job, (void)task, (void)thread;
    SMITH_UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = vec_splat(sink + i);
    for (int step = 0; step < STEPS; step++)
        SMITH_UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * factor + factor;
    SMITH_UNROLL for (int i = 0; i < CHAINS; i++) total += sums[i];
    if (vec_sum(total) == 0) sink = 1;
}

typedef struct {
    const float *data;
    int64_t share;
} stream_job;

static void stream(const void *shared, int64_t task, int thread) {
    const stream_job *job = shared;
    const float *data = job->data + task * STREAMS * job->share;
    vec sums[STREAMS] = {{0}};
    (void)thread;
    for (int64_t i = 0; i + LANES <= job->share; i += LANES)
        SMITH_UNROLL for (int s = 0; s < STREAMS; s++) sums[s] += vec_load(data + s * job->share + i);
    if (vec_sum(sums[0] + sums[1] + sums[2] + sums[3]) < 0) sink = 1;
}

static double best_seconds(smith_context *context, smith_task task, const void *job) {
    double best = 1e9;
    for (int round = 0; round < ROUNDS; round++) {
        const double start = smith_now();
        smith_parallel(context, task, job, context->threads);
        const double seconds = smith_now() - start;
        if (seconds < best) best = seconds;
    }
    return best;
}

/* Writes floating-point operations and bytes from main memory, a second. */
SMITH_PUBLIC int smith_limits(int threads, double rates[2]) {
    const int64_t bytes = 384 << 20;
    smith_context *context = smith_create(NULL, threads, (double)bytes, 1);
    if (!context) return SMITH_NO_MEMORY;
    memset(context->arena, 0, (size_t)bytes);
    const stream_job job = {(const float *)context->arena, bytes / 4 / STREAMS / context->threads};
    rates[0] = 2.0 * LANES * CHAINS * STEPS * context->threads / best_seconds(context, multiply, NULL);
    rates[1] = (double)bytes / best_seconds(context, stream, &job);
    smith_destroy(context);
    return SMITH_OK;
}
