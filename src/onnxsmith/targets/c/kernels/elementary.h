/* The logarithms, powers, and trigonometric and hyperbolic functions of a float32. As those of
 * `scalar.h`, all but the remainder have no branches, and they are within 5e-7 of the true
 * value, relatively. */
#ifndef SMITH_ELEMENTARY_H
#define SMITH_ELEMENTARY_H

#include "scalar.h"

#define SMITH_NAN __builtin_nanf("")
#define SMITH_INFINITY __builtin_inff()

/* Firmware has a file of this name that picks libm's instead. */
#define SMITH_ELEMENTARY(name) smith_##name

/* A positive x is 2^exponent times the result, which lies within a factor of root 2 of 1. */
SMITH_INLINE float smith_mantissa(float x, int32_t *exponent) {
    const bool subnormal = x < 0x1p-126f;
    const uint32_t bits = smith_bits(x * smith_select(subnormal, 0x1p23f, 1.0f));
    const int32_t power = (int32_t)(bits - 0x3f3504f3u) >> 23;
    *exponent = power - 23 * subnormal;
    return smith_from_bits(bits - ((uint32_t)power << 23));
}

SMITH_INLINE float smith_log(float x) {
    int32_t exponent;
    const float f = smith_mantissa(x, &exponent) - 1.0f, s = f * f;
    float p = (0.0873475061f * f - 0.143074831f) * s + (0.149179888f * f - 0.165705141f);
    p = (p * s + (0.199620713f * f - 0.25001755f)) * s + (0.333339502f * f - 0.499999916f);
    const float result = (float)exponent * 0.693147182f + (p * s + f);
    const float special = smith_select(x == 0, -SMITH_INFINITY, smith_select(x < 0, SMITH_NAN, x));
    return smith_select((x > 0) & (x < SMITH_INFINITY), result, special);
}

/* What rounding 1 + x loses is put back to first order. */
SMITH_INLINE float smith_log1p(float x) {
    const float sum = 1.0f + x, lost = (x - (sum - 1.0f)) / sum;
    return __builtin_copysignf(smith_log(sum) + smith_select(lost == lost, lost, 0), x);
}

SMITH_INLINE float smith_expm1(float x) {
    x = smith_select(x < -20.0f, -20.0f, x);
    x = smith_select(x > 89.0f, 89.0f, x);
    const float shifted = x * 1.44269504f + (12582912.0f + 126), n = shifted - (12582912.0f + 126);
    const float r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
    float p = (0.0013947193f * r + 0.00836666916f) * r + 0.0416662734f;
    p = ((p * r + 0.166665424f) * r + 0.5f) * r * r + r;
    const float half = smith_from_bits(smith_bits(shifted) << 23); /* 2^(n - 1) */
    return __builtin_copysignf(smith_select(n == 0, p, 2 * (half * p + (half - 0.5f))), x);
}

/* The exponent multiplies the logarithm's error, so that is found in doubles. */
SMITH_INLINE float smith_pow(float x, float y) {
    const float size = __builtin_fabsf(x);
    int32_t exponent;
    const double m = smith_mantissa(size, &exponent), t = (m - 1) / (m + 1), s = t * t;
    double series = 0.340220479073955 * s + 0.411706238014457;
    series = ((series * s + 0.577082853570655) * s + 0.961796679187154) * s;
    const double power = y * (exponent + t * (series + 2.8853900817779268));
    float whole = __builtin_rintf((float)power);
    const float f = smith_select(__builtin_fabsf(whole) < 200.0f, (float)(power - whole), 0);
    whole = smith_select(whole > -200.0f, whole, -200.0f);
    whole = smith_select(whole < 200.0f, whole, 200.0f);
    float p = (0.000154764389f * f + 0.00134002934f) * f + 0.00961800377f;
    p = (((p * f + 0.0555032772f) * f + 0.240226513f) * f + 0.693147206f) * f + 1.0f;
    const uint32_t biased = (uint32_t)((int32_t)whole + 254), half = biased >> 1;
    p = p * smith_from_bits(half << 23) * smith_from_bits((biased - half) << 23);
    p = smith_select(size == 0, smith_select(y < 0, SMITH_INFINITY, 0), p);
    p = smith_select(size == SMITH_INFINITY, smith_select(y < 0, 0, SMITH_INFINITY), p);
    p = smith_select(size == 1, 1.0f, p);
    const bool is_whole = __builtin_rintf(y) == y, is_even = __builtin_rintf(y * 0.5f) == y * 0.5f;
    p = smith_select(is_whole & !is_even, __builtin_copysignf(p, x), p);
    const bool is_complex = (x < 0) & (size < SMITH_INFINITY) & !is_whole;
    p = smith_select(is_complex | (x != x) | (y != y), SMITH_NAN, p);
    return smith_select((x == 1) | (y == 0), 1.0f, p);
}

/* Exact. A double holds the product of a float and a quotient below 2^28; libm takes the rest. */
SMITH_INLINE float smith_fmod(float x, float y) {
    const double quotient = (double)x / y;
    if (!(__builtin_fabs(quotient) < 0x1p28 && __builtin_fabsf(y) < SMITH_INFINITY))
        return __builtin_fmodf(x, y);
    return __builtin_copysignf((float)(x - (double)(int32_t)quotient * y), x);
}

/* x/pi less an even number, for any float. Each of the first four products is exact. */
SMITH_INLINE double smith_half_turns(float x) {
    const double a = x * 0x1.45f306dp-3, b = x * 0x1.9391054p-32;
    const double c = x * 0x1.4fe13abp-61, d = x * 0x1.d1f534dp-90;
    return 2 * (((a - __builtin_rint(a)) + (b - __builtin_rint(b))) +
                ((c - __builtin_rint(c)) + (d - __builtin_rint(d))) + x * 0x1.b81b6c52b3279p-119);
}

SMITH_INLINE float smith_sin_of_half_turns(double turns) {
    const double shifted = turns + 0x1.8p52, rest = turns - (shifted - 0x1.8p52);
    const float r = (float)smith_from_bits64(smith_bits64(rest) ^ smith_bits64(shifted) << 63);
    const float s = r * r, p = ((0.077560386f * s - 0.598242126f) * s + 2.55006973f) * s;
    return ((p - 5.16770968f) * s + 3.14159264f) * r;
}

SMITH_INLINE float smith_sin(float x) {
    const float result = smith_sin_of_half_turns(smith_half_turns(x));
    return smith_select(__builtin_fabsf(x) < 0x1p-13f, x, result);
}

SMITH_INLINE float smith_cos(float x) {
    const float result = smith_sin_of_half_turns(smith_half_turns(x) + 0.5);
    return smith_select(__builtin_fabsf(x) < 0x1p-13f, 1.0f, result);
}

SMITH_INLINE float smith_tan(float x) { return smith_sin(x) / smith_cos(x); }

SMITH_INLINE float smith_atan(float x) {
    const float size = __builtin_fabsf(x), t = smith_select(size > 1, 1 / size, size), s = t * t;
    float p = ((0.00297454319f * s - 0.0165809973f) * s + 0.0435532403f) * s - 0.0758055328f;
    p = ((((p * s + 0.106789289f) * s - 0.142142063f) * s + 0.199941369f) * s - 0.33333167f) * s * t + t;
    return __builtin_copysignf(smith_select(size > 1, 1.57079633f - p, p), x);
}

/* asin|x| up to a half, and acos|x|/2 beyond. */
SMITH_INLINE float smith_small_arc(float x) {
    const float size = __builtin_fabsf(x), s = smith_select(size > 0.5f, (1 - size) * 0.5f, x * x);
    const float root = __builtin_sqrtf(s), t = smith_select(size > 0.5f, root, size);
    const float p = (0.0422185462f * s + 0.0241476119f) * s + 0.0454770971f;
    return ((p * s + 0.0749524178f) * s + 0.166667539f) * s * t + t;
}

SMITH_INLINE float smith_asin(float x) {
    const float arc = smith_small_arc(x);
    const bool far = __builtin_fabsf(x) > 0.5f;
    return __builtin_copysignf(smith_select(far, 1.57079633f - 2 * arc, arc), x);
}

SMITH_INLINE float smith_acos(float x) {
    const float arc = __builtin_copysignf(smith_small_arc(x), x);
    const float far = 2 * arc + smith_select(x < 0, 3.14159265f, 0);
    return smith_select(__builtin_fabsf(x) > 0.5f, far, 1.57079633f - arc);
}

/* Both go through exp(|x|/2), which is finite as long as they are. */
SMITH_INLINE float smith_cosh(float x) {
    const float root = smith_exp(0.5f * __builtin_fabsf(x)), half = 0.5f * root * root;
    return half + 0.25f / half;
}

SMITH_INLINE float smith_sinh(float x) {
    const float root = smith_exp(0.5f * __builtin_fabsf(x)), half = 0.5f * root * root, s = x * x;
    const float near = ((((s / 72 + 1) * s * (1.0f / 42) + 1) * s * 0.05f + 1) * s * (1.0f / 6) + 1) * x;
    return smith_select(s < 1, near, __builtin_copysignf(half - 0.25f / half, x));
}

/* Where the square would overflow, both are log(2x). */
SMITH_INLINE float smith_asinh(float x) {
    const float size = __builtin_fabsf(x), near = size + x * x / (1 + __builtin_sqrtf(x * x + 1));
    const bool far = size > 0x1p30f;
    const float result = smith_log1p(smith_select(far, size, near));
    return __builtin_copysignf(result + smith_select(far, 0.693147182f, 0), x);
}

SMITH_INLINE float smith_acosh(float x) {
    const float t = x - 1, near = t + __builtin_sqrtf(t) * __builtin_sqrtf(t + 2);
    const bool far = x > 0x1p30f;
    const float result = smith_log1p(smith_select(far, x, near));
    return __builtin_fabsf(result) + smith_select(far, 0.693147182f, 0);
}

SMITH_INLINE float smith_atanh(float x) {
    const float size = __builtin_fabsf(x);
    return __builtin_copysignf(0.5f * smith_log1p(2 * size / (1 - size)), x);
}

#endif
