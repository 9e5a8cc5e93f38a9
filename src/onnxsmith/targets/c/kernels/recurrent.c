#include "recurrent.h"

#include <string.h>

#include "f32_gemm.h"
#include "scalar.h"
#include "tile.h"

static smith_gemm_call recurrence(const smith_recurrent_call *call, int64_t gates) {
    return (smith_gemm_call){
        .kernel = &smith_f32_gemm,
        .left = call->hidden,
        .weights = call->panels,
        .out = call->gates,
        .out_stride = gates * call->width,
        .groups = 1,
        .rows = call->batch,
        .depth = call->width,
        .columns = gates * call->width,
        .left_strides = {0, call->width},
    };
}

enum { STRIP = ROW_PANELS * PANEL };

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

void smith_lstm(smith_context *context, const smith_recurrent_call *call) {
    const int64_t width = call->width, state = call->batch * width;
    smith_gemm_call product = recurrence(call, 4);
    product.epilogue.residual_stride = 4 * width;
    memcpy(call->last_cell, call->extra, (size_t)state * sizeof(float));
    for (int64_t step = 0; step < call->steps; step++) {
        product.epilogue.residual = call->projected + step * 4 * state;
        recur(context, &product, step);
        product.left = call->every + step * state;
        for (int64_t at = 0; at < state; at += width) {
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
    memcpy(call->last_hidden, product.left, (size_t)state * sizeof(float));
}

void smith_gru(smith_context *context, const smith_recurrent_call *call) {
    const int64_t width = call->width, state = call->batch * width;
    smith_gemm_call product = recurrence(call, 3);
    product.epilogue.bias = call->extra;
    for (int64_t step = 0; step < call->steps; step++) {
        recur(context, &product, step);
        for (int64_t at = 0; at < state; at += width) {
            const float *fresh = call->projected + 3 * (step * state + at);
            const float *before = (const float *)product.left + at;
            float *gates = call->gates + 3 * at, *hidden = call->every + step * state + at;
            SMITH_INDEPENDENT for (int64_t i = 0; i < 2 * width; i++) gates[i] += fresh[i];
            open_gates(gates, 2 * width);
            SMITH_INDEPENDENT for (int64_t i = 0; i < width; i++)
                hidden[i] = fresh[2 * width + i] + gates[width + i] * gates[2 * width + i];
            apply_tanh(hidden, hidden, width);
            SMITH_INDEPENDENT for (int64_t i = 0; i < width; i++)
                hidden[i] = (1 - gates[i]) * hidden[i] + gates[i] * before[i];
        }
        product.left = call->every + step * state;
    }
    memcpy(call->last_hidden, product.left, (size_t)state * sizeof(float));
}
