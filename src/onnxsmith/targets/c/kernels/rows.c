#include "rows.h"

#include "elementary.h"
#include "transpose.h"
#include "vector.h"

/* Sums are kept in several vectors, since an addition takes several cycles. */
enum { WAYS = 4 };
/* The most elements that are summed in float32. Longer sums go on in a double. */
enum { RUN = 1024 * LANES };
enum { SHORT_ROW = 3 * LANES };

/* The elements after the last whole vector, filled up with what adds nothing. */
SMITH_INLINE vec load_tail(const float *x, int64_t count) {
    vec tail = vec_splat(-__builtin_inff());
    for (int64_t i = 0; i < count % LANES; i++) tail[i] = x[count - count % LANES + i];
    return tail;
}

SMITH_INLINE float find_peak(const float *x, int64_t count, vec tail) {
    vec most[WAYS] = {tail, tail, tail, tail};
    int64_t i = 0;
    for (; i + WAYS * LANES <= count; i += WAYS * LANES)
        SMITH_UNROLL for (int way = 0; way < WAYS; way++)
            most[way] = vec_max(vec_load(x + i + way * LANES), most[way]);
    for (; i + LANES <= count; i += LANES) most[0] = vec_max(vec_load(x + i), most[0]);
    const vec all = vec_max(vec_max(most[0], most[1]), vec_max(most[2], most[3]));
    float peak = -__FLT_MAX__;
    for (int lane = 0; lane < LANES; lane++) peak = all[lane] > peak ? all[lane] : peak;
    return peak;
}

/* Adds exp(x - peak) to `sums`, and writes it; for a logarithm, counts it in `ties` where it is 1. */
SMITH_INLINE void add_weights(bool logarithm, int count, const float *x, float peak, float *out,
                              vec *sums, vec *ties) {
    vec weights[VEC_WAYS];
    SMITH_UNROLL for (int i = 0; i < count; i++) weights[i] = vec_load(x + i * LANES) - peak;
    vec_decay_all(count, weights);
    SMITH_UNROLL for (int i = 0; i < count; i++) {
        if (!logarithm) vec_store(out + i * LANES, weights[i]);
        const vec tied = !logarithm ? (vec){0} : vec_select(weights[i] == 1, weights[i], (vec){0});
        *sums += weights[i] - tied;
        if (logarithm) *ties += tied;
    }
}

/* Leaving the greatest weight out of a logarithm's sum keeps the digits of a result near 0. */
SMITH_INLINE void soften_row(bool logarithm, const float *x, float *out, int64_t count) {
    const int64_t whole = count - count % LANES;
    float tail[LANES];
    vec_store(tail, load_tail(x, count));
    const float peak = find_peak(x, count, vec_load(tail));
    vec sums = {0}, ties = {0};
    double earlier = 0;
    int64_t i = 0;
    if (whole < count) add_weights(logarithm, 1, tail, peak, tail, &sums, &ties);
    for (; i + VEC_WAYS * LANES <= count; i += VEC_WAYS * LANES) {
        if (__builtin_expect(i && i % RUN == 0, 0)) earlier += vec_sum(sums), sums = (vec){0};
        add_weights(logarithm, VEC_WAYS, x + i, peak, out + i, &sums, &ties);
    }
    for (; i < whole; i += LANES) add_weights(logarithm, 1, x + i, peak, out + i, &sums, &ties);
    const float total = count <= RUN ? vec_sum(sums) : (float)(earlier + vec_sum(sums));
    if (logarithm) {
        const float shift = smith_log1p(total + (vec_sum(ties) - 1));
        SMITH_INDEPENDENT for (i = 0; i < count; i++) out[i] = (x[i] - peak) - shift;
        return;
    }
    const float scale = 1 / total;
    for (i = 0; i < whole; i += LANES) vec_store(out + i, vec_load(out + i) * scale);
    for (; i < count; i++) out[i] = tail[i - whole] * scale;
}

static void softmax_rows(const void *job, int64_t first, int64_t last, int thread) {
    const smith_rows_call *call = job;
    (void)thread;
    for (int64_t row = first; row < last; row++)
        soften_row(false, call->input + row * call->input_stride, call->out + row * call->columns, call->columns);
}

/* Rows of a few classes would fill no vector, so each takes one lane. */
static void softmax_short_rows(const void *job, int64_t first, int64_t last, int thread) {
    enum { WIDTH = VEC_WAYS * LANES };
    const smith_rows_call *call = job;
    const int64_t count = call->columns, stride = call->input_stride;
    vec x[SHORT_ROW][VEC_WAYS] = {{{0}}}, peaks[VEC_WAYS], sums[VEC_WAYS];
    (void)thread;
    for (int64_t row = first; row < last; row += WIDTH) {
        const int64_t rows = size_min(WIDTH, last - row);
        smith_transpose((float *)x, WIDTH, call->input + row * stride, stride, rows, count, 1, SMITH_WRITE);
        SMITH_UNROLL for (int i = 0; i < VEC_WAYS; i++) {
            peaks[i] = vec_splat(-__FLT_MAX__), sums[i] = (vec){0};
            for (int64_t k = 0; k < count; k++) peaks[i] = vec_max(x[k][i], peaks[i]);
        }
        for (int64_t k = 0; k < count; k++) {
            SMITH_UNROLL for (int i = 0; i < VEC_WAYS; i++) x[k][i] -= peaks[i];
            vec_decay_all(VEC_WAYS, x[k]);
            SMITH_UNROLL for (int i = 0; i < VEC_WAYS; i++) sums[i] += x[k][i];
        }
        SMITH_UNROLL for (int i = 0; i < VEC_WAYS; i++) {
            const vec scale = 1 / sums[i];
            for (int64_t k = 0; k < count; k++) x[k][i] *= scale;
        }
        smith_transpose(call->out + row * count, count, (float *)x, WIDTH, count, rows, 1, SMITH_WRITE);
    }
}

static void log_softmax_rows(const void *job, int64_t first, int64_t last, int thread) {
    const smith_rows_call *call = job;
    (void)thread;
    for (int64_t row = first; row < last; row++)
        soften_row(true, call->input + row * call->input_stride, call->out + row * call->columns, call->columns);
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
    if (call->columns < SHORT_ROW && call->rows >= LANES)
        smith_split(context, softmax_short_rows, call, call->rows, 3.0 * call->columns);
    else
        smith_split(context, softmax_rows, call, call->rows, 60 + 12.0 * call->columns / LANES);
}

void smith_log_softmax(smith_context *context, const smith_rows_call *call) {
    smith_split(context, log_softmax_rows, call, call->rows, 120 + 12.0 * call->columns / LANES);
}

void smith_normalise(smith_context *context, const smith_rows_call *call) {
    smith_split(context, normalise_rows, call, call->rows, 100 + 4.0 * call->columns / LANES);
}
