#include "fourier.h"

typedef struct {
    float re, im;
} number;

SMITH_INLINE number plus(number a, number b) { return (number){a.re + b.re, a.im + b.im}; }
SMITH_INLINE number minus(number a, number b) { return (number){a.re - b.re, a.im - b.im}; }
SMITH_INLINE number times(number a, number b) {
    return (number){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

/* One pass of Stockham's algorithm: `done` interleaved transforms each become `radix` shorter. */
static void split(const smith_fourier_call *call, const number *x, number *y, int32_t done,
                  int32_t radix) {
    const number *const roots = (const number *)call->roots;
    const int32_t apart = call->points / radix, spacing = call->size / call->points;
    for (int32_t start = 0; start < apart; start += done, y += radix * done) {
        if (radix == 2) {
            const number turn = roots[start * spacing];
            for (int32_t n = 0; n < done; n++) {
                const number a = x[start + n], b = x[start + n + apart];
                y[n] = plus(a, b);
                y[n + done] = times(minus(a, b), turn);
            }
            continue;
        }
        for (int32_t k = 0; k < radix; k++) {
            for (int32_t n = 0; n < done; n++) {
                number sum = x[start + n];
                for (int32_t i = 1, power = 0; i < radix; i++) {
                    power += power + k < radix ? k : k - radix;
                    sum = plus(sum, times(x[start + n + i * apart], roots[power * apart * spacing]));
                }
                y[n + k * done] = times(sum, roots[k * start * spacing]);
            }
        }
    }
}

static void load(const smith_fourier_call *call, int32_t row, float *x) {
    const int32_t first = row * call->length, step = call->points == call->size ? 2 : 1;
    for (int32_t n = 0; n < 2 * call->points; n++) x[n] = 0;
    for (int32_t n = 0; n < call->length; n++) x[n * step] = call->real[first + n];
    for (int32_t n = 0; call->imaginary && n < call->length; n++)
        x[2 * n + 1] = call->imaginary[first + n];
}

/* Frequency `k` of a real signal, from the transform `z` of its samples in pairs. */
static number unpaired(const smith_fourier_call *call, const number *z, int32_t k) {
    const int32_t own = k < call->points ? k : k - call->points;
    const number a = z[own], b = z[own ? call->points - own : 0];
    const number even = {0.5f * (a.re + b.re), 0.5f * (a.im - b.im)};
    const number odd = {0.5f * (a.im + b.im), 0.5f * (b.re - a.re)};
    return plus(even, times(odd, ((const number *)call->roots)[k]));
}

void smith_fourier(smith_context *context, const smith_fourier_call *call) {
    number *out = (number *)call->out;
    (void)context;
    for (int32_t row = 0; row < call->rows; row++) {
        number *x = (number *)call->scratch, *y = x + call->points;
        load(call, row, call->scratch);
        for (int32_t done = 1, radix = 2; done < call->points; done *= radix) {
            while (call->points / done % radix) radix++;
            split(call, x, y, done, radix);
            number *const result = y;
            y = x;
            x = result;
        }
        for (int32_t k = 0; k < call->count; k++)
            *out++ = call->points == call->size ? x[k] : unpaired(call, x, k);
    }
}
