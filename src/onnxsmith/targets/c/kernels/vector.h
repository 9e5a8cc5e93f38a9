/* The vector layer: SMITH_LANES floats, in whatever registers the machine has. */
#ifndef SMITH_VECTOR_H
#define SMITH_VECTOR_H

#include "runtime.h"

/* Everything here is inlined, so it does not matter how wide vectors would be passed. */
#pragma GCC diagnostic ignored "-Wpsabi"

enum { LANES = SMITH_LANES };

typedef float vec __attribute__((vector_size(4 * SMITH_LANES)));
typedef int32_t vec_int __attribute__((vector_size(4 * SMITH_LANES)));
typedef vec vec_in_memory __attribute__((aligned(4), may_alias));

SMITH_INLINE vec vec_load(const float *from) { return *(const vec_in_memory *)from; }
SMITH_INLINE void vec_store(float *to, vec value) { *(vec_in_memory *)to = value; }
SMITH_INLINE vec vec_splat(float value) { return value - (vec){0}; }

SMITH_INLINE vec vec_select(vec_int mask, vec yes, vec no) {
    return (vec)((mask & (vec_int)yes) | (~mask & (vec_int)no));
}

/* Both give `b` where either is NaN. */
#if SMITH_LANES == 8 && defined(__AVX__)
SMITH_INLINE vec vec_max(vec a, vec b) { return __builtin_ia32_maxps256(a, b); }
SMITH_INLINE vec vec_min(vec a, vec b) { return __builtin_ia32_minps256(a, b); }
#else
SMITH_INLINE vec vec_max(vec a, vec b) { return vec_select(a > b, a, b); }
SMITH_INLINE vec vec_min(vec a, vec b) { return vec_select(a < b, a, b); }
#endif

SMITH_INLINE float vec_sum(vec value) {
    float total = 0;
    SMITH_UNROLL for (int lane = 0; lane < LANES; lane++) total += value[lane];
    return total;
}

/* exp(x) for x <= 0, as softmax needs it. What would be subnormal becomes 0. */
SMITH_INLINE vec vec_decay(vec x) {
    const vec shifted = x * 1.44269504f + 12582912.0f, n = shifted - 12582912.0f;
    const vec r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
    vec p = (r * 0.00833384723f + 0.0418986182f) * r + 0.166668864f;
    p = ((p * r + 0.499991423f) * r + 1.0f) * r + 1.0f;
    typedef uint32_t vec_bits __attribute__((vector_size(4 * SMITH_LANES)));
    const vec power = (vec)(((vec_bits)shifted + 127) << 23);
    return (vec)((vec_int)(p * power) & ~(x < -87.0f));
}

#endif
