#include "rows.h"

#include "vector.h"

/* Sums are kept in several vectors, since an addition takes several cycles. */
enum { WAYS = 4 };
/* The most elements that are summed in float32. Longer sums go on in a double. */
enum { RUN = 1024 * LANES };

float smith_exponentials(const float *x, float *out, int64_t count) {
    const int64_t whole = count - count % LANES;
    vec tail = vec_splat(-__builtin_inff());
    for (int64_t i = whole; i < count; i++) tail[i - whole] = x[i];
    vec most = tail;
    for (int64_t i = 0; i < whole; i += LANES) most = vec_max(vec_load(x + i), most);
    float peak = -__FLT_MAX__;
    for (int lane = 0; lane < LANES; lane++) peak = most[lane] > peak ? most[lane] : peak;
    tail = vec_decay(tail - peak);
    double total = 0;
    vec sums = tail;
    for (int64_t i = 0; i < whole; i += LANES) {
        const vec weights = vec_decay(vec_load(x + i) - peak);
        vec_store(out + i, weights);
        sums += weights;
        if (__builtin_expect(i % RUN == RUN - LANES, 0)) total += vec_sum(sums), sums = (vec){0};
    }
    for (int64_t i = whole; i < count; i++) out[i] = tail[i - whole];
    return count < RUN ? vec_sum(sums) : (float)(total + vec_sum(sums));
}

static void softmax_rows(const void *job, int64_t first, int64_t last, int thread) {
    const smith_rows_call *call = job;
    const int64_t count = call->columns;
    (void)thread;
    for (int64_t row = first; row < last; row++) {
        float *out = call->out + row * count;
        const float scale = 1 / smith_exponentials(call->input + row * call->input_stride, out, count);
        for (int64_t i = 0; i < count; i++) out[i] *= scale;
    }
}

/* The sum of (x - centre), or of its square. */
SMITH_INLINE float sum_run(bool squared, const float *x, int64_t count, float centre) {
    vec sums[WAYS] = {{0}};
    int64_t i = 0;
    for (; i + WAYS * LANES <= count; i += WAYS * LANES)
        SMITH_UNROLL for (int way = 0; way < WAYS; way++) {
            const vec gap = vec_load(x + i + way * LANES) - centre;
            sums[way] += squared ? gap * gap : gap;
        }
    float total = vec_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
    for (; i < count; i++) total += squared ? (x[i] - centre) * (x[i] - centre) : x[i] - centre;
    return total;
}

SMITH_INLINE float moment(bool squared, const float *x, int64_t count, float centre) {
    if (count <= RUN) return sum_run(squared, x, count, centre) / (float)count;
    double total = 0;
    for (int64_t at = 0; at < count; at += RUN)
        total += sum_run(squared, x + at, size_min(RUN, count - at), centre);
    return (float)(total / (double)count);
}

static void normalise_rows(const void *job, int64_t first, int64_t last, int thread) {
    const smith_rows_call *call = job;
    const float *scale = call->scale, *bias = call->bias;
    const int64_t count = call->columns;
    (void)thread;
    for (int64_t row = first; row < last; row++) {
        const float *x = call->input + row * call->input_stride;
        float *out = call->out + row * count;
        const float mean = call->centres ? moment(false, x, count, 0) : 0;
        const float factor = 1 / __builtin_sqrtf(moment(true, x, count, mean) + call->epsilon);
        if (bias) {
            SMITH_INDEPENDENT
            for (int64_t i = 0; i < count; i++) out[i] = (x[i] - mean) * factor * scale[i] + bias[i];
        } else if (scale) {
            SMITH_INDEPENDENT
            for (int64_t i = 0; i < count; i++) out[i] = (x[i] - mean) * factor * scale[i];
        } else {
            SMITH_INDEPENDENT
            for (int64_t i = 0; i < count; i++) out[i] = (x[i] - mean) * factor;
        }
    }
}

void smith_softmax(smith_context *context, const smith_rows_call *call) {
    smith_split(context, softmax_rows, call, call->rows, 60 + 12.0 * call->columns / LANES);
}

void smith_normalise(smith_context *context, const smith_rows_call *call) {
    smith_split(context, normalise_rows, call, call->rows, 100 + 4.0 * call->columns / LANES);
}
