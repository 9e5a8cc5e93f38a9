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

/* In each lane, the lane of `from` that `places` names. */
SMITH_INLINE vec vec_pick(vec from, vec_int places) {
    vec picked;
#if (SMITH_LANES == 8 && defined(__AVX2__)) || (SMITH_LANES == 16 && defined(__AVX512F__))
    __asm__("vpermps {%1, %2, %0|%0, %2, %1}" : "=v"(picked) : "v"(from), "v"(places));
#else
    SMITH_UNROLL for (int lane = 0; lane < LANES; lane++) picked[lane] = from[places[lane]];
#endif
    return picked;
}

/* Both give `b` where either is NaN. */
#if SMITH_LANES == 8 && defined(__AVX__)
SMITH_INLINE vec vec_max(vec a, vec b) { return __builtin_ia32_maxps256(a, b); }
SMITH_INLINE vec vec_min(vec a, vec b) { return __builtin_ia32_minps256(a, b); }
#elif SMITH_LANES == 16 && defined(__AVX512F__) && !defined(__clang__)
SMITH_INLINE vec vec_max(vec a, vec b) { return __builtin_ia32_maxps512_mask(a, b, a, -1, 4); }
SMITH_INLINE vec vec_min(vec a, vec b) { return __builtin_ia32_minps512_mask(a, b, a, -1, 4); }
#else
SMITH_INLINE vec vec_max(vec a, vec b) { return vec_select(a > b, a, b); }
SMITH_INLINE vec vec_min(vec a, vec b) { return vec_select(a < b, a, b); }
#endif

/* sum + a*b, in the register of `sum`. With few to spare, gcc moves and spills. */
SMITH_INLINE vec vec_accumulate(vec sum, vec a, vec b) {
#if (SMITH_LANES == 8 || (SMITH_LANES == 16 && defined(__AVX512F__))) && defined(__FMA__) && \
    !defined(__clang__)
    __asm__("vfmadd231ps {%2, %1, %0|%0, %1, %2}" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return sum + a * b;
#endif
}

SMITH_INLINE float vec_sum(vec value) {
    float total = 0;
    SMITH_UNROLL for (int lane = 0; lane < LANES; lane++) total += value[lane];
    return total;
}

/* The next functions work in place on up to VEC_WAYS vectors. Each step goes over them all: one
 * chain alone would wait on every result. */
enum { VEC_WAYS = 4 };
#define EACH SMITH_UNROLL for (int i = 0; i < count; i++)
#if (SMITH_LANES == 8 && defined(__AVX__)) || (SMITH_LANES == 16 && defined(__AVX512F__))
#define IN_ORDER(x) __asm__ volatile("" : "+v"(x)) /* Or the chains are put back in a row. */
#else
#define IN_ORDER(x) (void)0
#endif

/* As `smith_tanh`. */
SMITH_INLINE void vec_tanh_all(int count, vec *x) {
    vec s[VEC_WAYS], p[VEC_WAYS];
    EACH x[i] = vec_min(vec_splat(9.5f), vec_max(vec_splat(-9.5f), x[i]));
    EACH { s[i] = x[i] * x[i]; IN_ORDER(s[i]); }
    EACH { p[i] = 1.3354711e-08f * s[i] + 2.06091225e-05f; IN_ORDER(p[i]); }
    EACH { p[i] = p[i] * s[i] + 0.00349559076f; IN_ORDER(p[i]); }
    EACH { p[i] = p[i] * s[i] + 0.133810279f; IN_ORDER(p[i]); }
    EACH { x[i] *= p[i] * s[i] + 1.0f; IN_ORDER(x[i]); }
    EACH { p[i] = 7.77657987e-07f * s[i] + 0.000328563899f; IN_ORDER(p[i]); }
    EACH { p[i] = p[i] * s[i] + 0.0258769924f; IN_ORDER(p[i]); }
    EACH { p[i] = p[i] * s[i] + 0.467143435f; IN_ORDER(p[i]); }
    EACH x[i] = vec_min(vec_splat(1), vec_max(vec_splat(-1), x[i] / (p[i] * s[i] + 1.0f)));
}

/* exp(x) for x <= 0, as softmax needs it. What would be subnormal becomes 0. */
SMITH_INLINE void vec_decay_all(int count, vec *x) {
    typedef uint32_t vec_bits __attribute__((vector_size(4 * SMITH_LANES)));
    vec shifted[VEC_WAYS], r[VEC_WAYS], p[VEC_WAYS];
    EACH x[i] = vec_max(vec_splat(-88.0f), x[i]); /* There the power of two is 0. */
    EACH { shifted[i] = x[i] * 1.44269504f + (12582912.0f + 127); IN_ORDER(shifted[i]); }
    EACH { r[i] = x[i] - (shifted[i] - (12582912.0f + 127)) * 0.693147182f; IN_ORDER(r[i]); }
    EACH x[i] = (vec)((vec_bits)shifted[i] << 23);
    EACH { p[i] = r[i] * 0.00833384723f + 0.0418986182f; IN_ORDER(p[i]); }
    EACH { p[i] = p[i] * r[i] + 0.166668864f; IN_ORDER(p[i]); }
    EACH { p[i] = p[i] * r[i] + 0.499991423f; IN_ORDER(p[i]); }
    EACH { p[i] = p[i] * r[i] + 1.0f; IN_ORDER(p[i]); }
    EACH { p[i] = p[i] * r[i] + 1.0f; IN_ORDER(p[i]); }
    EACH x[i] *= p[i];
}

#undef IN_ORDER
#undef EACH

SMITH_INLINE vec vec_decay(vec x) {
    vec_decay_all(1, &x);
    return x;
}

#endif
