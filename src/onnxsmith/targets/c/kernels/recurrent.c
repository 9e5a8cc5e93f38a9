#include "recurrent.h"

#include <string.h>

#include "f32_gemm.h"
#include "scalar.h"
#include "tile.h"

enum { STRIP = ROW_PANELS * PANEL, CACHED_WEIGHTS = 1 << 16 };

static smith_gemm_call recurrence(const smith_recurrent_call *call, int64_t gates, int64_t first,
                                  int64_t last) {
    return (smith_gemm_call){
        .kernel = &smith_f32_gemm,
        .left = call->hidden + first * call->width,
        .weights = call->panels,
        .out = call->gates + first * gates * call->width,
        .out_stride = gates * call->width,
        .groups = 1,
        .rows = last - first,
        .depth = call->width,
        .columns = gates * call->width,
        .left_strides = {0, call->width},
    };
}

typedef struct {
    const smith_gemm_call *product;
    int64_t shares;
    bool backwards;
} step_job;

static void multiply_share(const void *shared, int64_t share, int thread) {
    const step_job *job = shared;
    const smith_gemm_call *product = job->product;
    const int64_t strips = size_ceil(product->columns, STRIP);
    const int64_t first = strips * share / job->shares, end = strips * (share + 1) / job->shares;
    const float *left = product->left, *panels = product->weights;
    smith_block block = {
        .table = &left,
        .rows = 1,
        .taps = 1,
        .depth = product->depth,
        .panel_stride = product->depth * PANEL,
    };
    (void)thread;
    for (int64_t index = first; index < end; index++) {
        const int64_t column = (job->backwards ? first + end - 1 - index : index) * STRIP;
        block.columns = size_min(STRIP, product->columns - column);
        block.panels = panels + column * product->depth;
        block.out = product->out + column;
        block.epilogue = smith_epilogue_at(&product->epilogue, 0, column);
        smith_multiply_block(&block);
    }
}

/* One sequence waits for its weights, at about a vector in two cycles. Each thread goes through
 * its share forwards and backwards in turn, and so finds those read last still in its cache. */
static void recur(smith_context *context, const smith_gemm_call *product, int64_t step) {
    if (product->rows != 1) {
        smith_gemm(context, product);
        return;
    }
    const int threads = smith_threads_for(context, 2.0 * product->depth * product->columns / LANES);
    const step_job job = {product, threads, step % 2};
    if (threads > 1) smith_parallel(context, multiply_share, &job, threads);
    else multiply_share(&job, 0, 0);
}

/* scale*tanh(scale*x) + 1 - scale, which is tanh for 1 and the logistic function for a half. */
SMITH_INLINE void squash(float *to, const float *from, int64_t count, float scale) {
    vec x[VEC_WAYS];
    int64_t done = 0;
    for (; done + VEC_WAYS * LANES <= count; done += VEC_WAYS * LANES) {
        SMITH_UNROLL for (int i = 0; i < VEC_WAYS; i++)
            x[i] = vec_load(from + done + i * LANES) * scale;
        vec_tanh_all(VEC_WAYS, x);
        SMITH_UNROLL for (int i = 0; i < VEC_WAYS; i++)
            vec_store(to + done + i * LANES, scale == 1 ? x[i] : x[i] * scale + (1 - scale));
    }
    SMITH_INDEPENDENT for (int64_t i = done; i < count; i++)
        to[i] = smith_tanh(from[i] * scale) * scale + (1 - scale);
}

static void open_gates(float *gates, int64_t count) { squash(gates, gates, count, 0.5f); }
static void apply_tanh(float *to, const float *from, int64_t count) { squash(to, from, count, 1); }

/* Both run all steps of some of the sequences. */
static void run_lstm(smith_context *context, const smith_recurrent_call *call, int64_t first,
                     int64_t last) {
    const int64_t width = call->width, state = call->batch * width, start = first * width;
    const size_t bytes = (size_t)((last - first) * width) * sizeof(float);
    smith_gemm_call product = recurrence(call, 4, first, last);
    product.epilogue.residual_stride = 4 * width;
    memcpy(call->last_cell + start, call->extra + start, bytes);
    for (int64_t step = 0; step < call->steps; step++) {
        product.epilogue.residual = call->projected + 4 * (step * state + start);
        recur(context, &product, step);
        product.left = call->every + step * state + start;
        for (int64_t at = start; at < last * width; at += width) {
            float *gates = call->gates + 4 * at, *cell = call->last_cell + at;
            float *hidden = call->every + step * state + at;
            open_gates(gates, 3 * width);
            apply_tanh(hidden, gates + 3 * width, width);
            SMITH_INDEPENDENT for (int64_t i = 0; i < width; i++)
                cell[i] = gates[2 * width + i] * cell[i] + gates[i] * hidden[i];
            apply_tanh(hidden, cell, width);
            SMITH_INDEPENDENT for (int64_t i = 0; i < width; i++) hidden[i] *= gates[width + i];
        }
    }
    memcpy(call->last_hidden + start, product.left, bytes);
}

static void run_gru(smith_context *context, const smith_recurrent_call *call, int64_t first,
                    int64_t last) {
    const int64_t width = call->width, state = call->batch * width, start = first * width;
    smith_gemm_call product = recurrence(call, 3, first, last);
    product.epilogue.bias = call->extra;
    for (int64_t step = 0; step < call->steps; step++) {
        recur(context, &product, step);
        const float *before = product.left;
        for (int64_t at = start; at < last * width; at += width, before += width) {
            const float *fresh = call->projected + 3 * (step * state + at);
            float *gates = call->gates + 3 * at, *hidden = call->every + step * state + at;
            SMITH_INDEPENDENT for (int64_t i = 0; i < 2 * width; i++) gates[i] += fresh[i];
            open_gates(gates, 2 * width);
            SMITH_INDEPENDENT for (int64_t i = 0; i < width; i++)
                hidden[i] = fresh[2 * width + i] + gates[width + i] * gates[2 * width + i];
            apply_tanh(hidden, hidden, width);
            SMITH_INDEPENDENT for (int64_t i = 0; i < width; i++)
                hidden[i] = (1 - gates[i]) * hidden[i] + gates[i] * before[i];
        }
        product.left = call->every + step * state + start;
    }
    memcpy(call->last_hidden + start, product.left, (size_t)((last - first) * width) * sizeof(float));
}

typedef void (*sequence_runner)(smith_context *, const smith_recurrent_call *, int64_t, int64_t);
typedef struct {
    sequence_runner run;
    const smith_recurrent_call *call;
    int64_t shares;
} batch_job;

static void run_share(const void *shared, int64_t share, int thread) {
    const batch_job *job = shared;
    const int64_t batch = job->call->batch;
    smith_context alone = {.threads = 1};
    (void)thread;
    job->run(&alone, job->call, batch * share / job->shares, batch * (share + 1) / job->shares);
}

/* Threads that have sequences of their own never wait for each other, but each reads all the
 * weights. That pays if those stay in its cache, or if it has a tile's rows. */
static void run_batch(smith_context *context, const smith_recurrent_call *call, sequence_runner run) {
    const double weights = 4.0 * call->width * call->width;
    const int threads = smith_threads_for(context, weights * call->steps * call->batch / (2 * LANES));
    const batch_job job = {run, call, threads};
    const int64_t least_rows = weights <= CACHED_WEIGHTS ? 1 : TILE_ROWS;
    if (threads > 1 && call->batch >= threads * least_rows) smith_parallel(context, run_share, &job, threads);
    else run(context, call, 0, call->batch);
}

void smith_lstm(smith_context *context, const smith_recurrent_call *call) {
    run_batch(context, call, run_lstm);
}

void smith_gru(smith_context *context, const smith_recurrent_call *call) {
    run_batch(context, call, run_gru);
}
