/* Functions of one element. The float32 ones have no branches, so that loops over them vectorise,
 * and are within 5e-7 of the true value, relatively. */
#ifndef SMITH_SCALAR_H
#define SMITH_SCALAR_H

#include "runtime.h"

SMITH_INLINE uint32_t smith_bits(float x) { return (union { float f; uint32_t u; }){x}.u; }
SMITH_INLINE float smith_from_bits(uint32_t x) { return (union { uint32_t u; float f; }){x}.f; }
SMITH_INLINE uint64_t smith_bits64(double x) { return (union { double f; uint64_t u; }){x}.u; }
SMITH_INLINE double smith_from_bits64(uint64_t x) { return (union { uint64_t u; double f; }){x}.f; }

/* On bits, since gcc would merge the branches of several `?:` into some that it cannot vectorise. */
SMITH_INLINE float smith_select(bool condition, float yes, float no) {
    const uint32_t mask = -(uint32_t)condition;
    return smith_from_bits((smith_bits(yes) & mask) | (smith_bits(no) & ~mask));
}

/* NaN wins. All bits set are one. */
SMITH_INLINE float smith_max(float a, float b) {
    return smith_from_bits(smith_bits(b > a ? b : a) | -(uint32_t)(b != b));
}
SMITH_INLINE float smith_min(float a, float b) {
    return smith_from_bits(smith_bits(b < a ? b : a) | -(uint32_t)(b != b));
}

SMITH_INLINE float smith_exp(float x) {
    x = smith_select(x > 89.0f, 89.0f, smith_select(x < -104.0f, -104.0f, x));
    /* x = n ln 2 + r. Adding 1.5 * 2^23 leaves n, rounded, in the low bits. */
    const float shifted = x * 1.44269504f + 12582912.0f, n = shifted - 12582912.0f;
    const float r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
    float p = 0.00137514085f * r + 0.00836892182f;
    p = ((p * r + 0.0416695337f) * r + 0.166665184f) * r + 0.499999886f;
    p = (p * r + 1.0f) * r + 1.0f;
    /* 2^n in two factors, since it need not be a normal number itself. */
    const uint32_t biased = smith_bits(shifted) - 0x4b400000u + 254u, half = biased >> 1;
    return p * smith_from_bits(half << 23) * smith_from_bits((biased - half) << 23);
}

/* With a shorter exp(-x), since it need not be right where the result is 1 or subnormal. */
SMITH_INLINE float smith_sigmoid(float x) {
    x = __builtin_fabsf(x) > 88.0f ? __builtin_copysignf(88.0f, x) : x;
    /* The power of two is doubled, so that the last one is infinite, and `half` makes up for it. */
    const float shifted = x * -1.44269504f + (12582912.0f + 128), n = shifted - (12582912.0f + 128);
    const float r = (-x - n * 0.693359375f) + n * 2.12194440e-4f, s = r * r;
    float half = (0.00416692361f * r + 0.0209493091f) * s + (0.083334432f * r + 0.249995712f);
    half = half * s + (0.5f * r + 0.5f);
    return 1.0f / (half * smith_from_bits(smith_bits(shifted) << 23) + 1.0f);
}

/* A minimax quotient of polynomials, up to where it rounds to 1. */
SMITH_INLINE float smith_tanh(float x) {
    const float s = x * x;
    float p = (1.3354711e-08f * s + 2.06091225e-05f) * s + 0.00349559076f;
    float q = (7.77657987e-07f * s + 0.000328563899f) * s + 0.0258769924f;
    p = (p * s + 0.133810279f) * s + 1.0f;
    q = (q * s + 0.467143435f) * s + 1.0f;
    float size = __builtin_fabsf(x * p / q);
    size = size > 1.0f ? 1.0f : size;
    return __builtin_copysignf(__builtin_fabsf(x) > 9.0f ? 1.0f : size, x);
}

/* Beyond 1 it is 1 - p^-16, which is right to the last bit where GELU subtracts it from 1. */
SMITH_INLINE float smith_erf(float x) {
    const float s = x * x, t = __builtin_fabsf(x) - 1.0f;
    float near = (-0.000563121749f * s + 0.00491750542f) * s - 0.0267112754f;
    near = (((near * s + 0.11280179f) * s - 0.376123261f) * s + 1.12837912f) * x;
    float p = (0.000109719604f * t + 0.00038412504f) * t + 0.00228997519f;
    p = (((p * t + 0.0134649662f) * t + 0.0744287075f) * t + 0.185147338f) * t + 1.12254715f;
    p = p * p, p = p * p, p = p * p;
    return t < 0 ? near : __builtin_copysignf(1.0f - 1.0f / (p * p), x);
}

/* (1 + erf(x/sqrt 2))/2, within 3e-7 absolutely. Its tail is p^-4, by two short chains. */
SMITH_INLINE float smith_normal_cdf(float x) {
    const uint32_t size = smith_bits(__builtin_fabsf(x)), most = smith_bits(64);
    const float t = smith_from_bits(size < most ? size : most), s = t * t;
    float even = (5.53060363e-06f * t - 5.58960055e-05f) * t + 0.000293507241f;
    even = ((even * s + 0.00159365789f) * s + 0.00717087602f) * s + 0.118320927f;
    const float odd = (-0.000723916863f * s + 0.000419101387f) * s + 0.0310358088f;
    float p = (odd * s + 0.237211838f) * t + (even * s + 1.18920708f);
    p = p * p, p = 1 / (p * p);
    return x < 0 ? p : 1 - p;
}

/* C leaves a float that does not fit undefined; here it becomes the least integer. */
SMITH_INLINE int32_t smith_truncate32(float x) {
    return (int32_t)(__builtin_fabsf(x) < 0x1p31f ? x : -0x1p31f);
}
SMITH_INLINE int64_t smith_truncate64(double x) {
    return (int64_t)(__builtin_fabs(x) < 0x1p63 ? x : -0x1p63);
}
SMITH_INLINE uint64_t smith_truncate_unsigned(double x) {
    return x >= 0x1p63 && x < 0x1p64 ? (uint64_t)x : (uint64_t)smith_truncate64(x);
}

/* Hides a constant. gcc clamps with one instruction only if it does not know the bound. */
SMITH_INLINE float smith_opaque(float x) {
    const volatile float copy = x;
    return copy;
}

/* NaN becomes `low`. */
SMITH_INLINE int32_t smith_clamp_to_int(float x, float low, float high) {
    x = x > low ? x : low;
    x = x < high ? x : high;
    return (int32_t)x;
}

/* Clamps, rounds and adds a zero point. Adding 1.5 * 2^23 leaves the integer in the low bits. */
SMITH_INLINE float smith_shift_within(float x, float low, float high) {
    x = x > low ? x : low;
    x = x < high ? x : high;
    return x + 12582912.0f;
}
SMITH_INLINE int32_t smith_quantise(float x, float low, float high, int32_t zero) {
    return (int32_t)smith_bits(smith_shift_within(x, low, high)) + (zero - 0x4b400000);
}
SMITH_INLINE float smith_quantise_to_float(float x, float low, float high, int32_t zero) {
    return smith_shift_within(x, low, high) - (float)(12582912 - zero);
}

SMITH_INLINE uint64_t smith_power(uint64_t base, uint64_t exponent) {
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) result *= base;
    return result;
}
SMITH_INLINE int64_t smith_signed_power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    return (int64_t)smith_power((uint64_t)base, (uint64_t)(exponent < 0 ? exponent & 1 : exponent));
}

/* An integer that sorts as the float does, with both zeros equal and NaN last. */
SMITH_INLINE uint32_t smith_sort_key32(float x) {
    const uint32_t bits = x == 0 ? 0 : smith_bits(x);
    return x != x ? UINT32_MAX : bits ^ ((uint32_t)((int32_t)bits >> 31) | 1u << 31);
}
SMITH_INLINE uint64_t smith_sort_key64(double x) {
    const uint64_t bits = x == 0 ? 0 : smith_bits64(x);
    return x != x ? UINT64_MAX : bits >> 63 ? ~bits : bits | (uint64_t)1 << 63;
}

/* Random numbers are hashes of a key and a position, so any thread can make any of them. */
SMITH_INLINE uint64_t smith_hash(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}
SMITH_INLINE int64_t smith_random_key(smith_context *context, uint64_t seed) {
    return (int64_t)smith_hash(smith_hash(seed) + ++context->random_draws);
}
SMITH_INLINE float smith_uniform(int64_t key, int64_t position) {
    return (float)(smith_hash((uint64_t)key + (uint64_t)position * 0x9e3779b97f4a7c15u) >> 40) *
           0x1p-24f;
}
SMITH_INLINE float smith_normal(int64_t key, int64_t position) {
    const float radius = __builtin_sqrtf(-2 * __builtin_logf(1 - smith_uniform(key, position)));
    return radius * __builtin_cosf(6.28318531f * smith_uniform(~key, position));
}

#endif
