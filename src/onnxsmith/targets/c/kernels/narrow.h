/* Floats of fewer than 32 bits, to and from float32. Ties round to even. */
#ifndef SMITH_NARROW_H
#define SMITH_NARROW_H

#include "elementary.h"

/* What a format keeps beside its finite numbers. */
enum {
    SMITH_IEEE,          /* Infinities and NaNs. */
    SMITH_FINITE,        /* NaN is the greatest magnitude. */
    SMITH_UNSIGNED_ZERO, /* NaN is minus zero. */
    SMITH_NO_NAN,
};

SMITH_INLINE float smith_decode(uint32_t code, int exponent, int mantissa, int bias, int kind) {
    /* With the code at the top of a word from the start, a loop has lanes of one width. */
    const uint32_t word = code << (31 - exponent - mantissa), last = 1u << (31 - exponent - mantissa);
    const int32_t size = (int32_t)(word & 0x7fffffffu), least_normal = 1 << (31 - exponent);
    const uint32_t normal = ((uint32_t)size >> (8 - exponent)) + ((uint32_t)(127 - bias) << 23);
    const float unit = smith_from_bits((uint32_t)(97 - bias + exponent) << 23);
    float value = smith_select(size < least_normal, (float)size * unit, smith_from_bits(normal));
    if (kind == SMITH_IEEE) {
        const bool is_special = size > INT32_MAX - least_normal;
        value = smith_from_bits(smith_bits(value) | (-(uint32_t)is_special & 0x7f800000u));
    }
    if (kind == SMITH_FINITE && (uint32_t)size == 0x80000000u - last) value = __builtin_nanf("");
    if (kind == SMITH_UNSIGNED_ZERO && word == 0x80000000u) value = __builtin_nanf("");
    return smith_from_bits(smith_bits(value) | (word & 0x80000000u));
}

SMITH_INLINE uint32_t smith_encode(float x, int exponent, int mantissa, int bias, int kind) {
    const int dropped = 23 - mantissa;
    const uint32_t sign = 1u << (exponent + mantissa), negative = smith_bits(x) >> 31 ? sign : 0;
    const uint32_t bits = smith_bits(x) & 0x7fffffffu, rebias = (uint32_t)(127 - bias) << 23;
    /* Adding a float whose last bit is worth the least subnormal rounds to a multiple of that. */
    const float anchor = smith_from_bits((uint32_t)(128 - bias + dropped) << 23);
    const uint32_t subnormal = smith_bits(smith_from_bits(bits) + anchor) - smith_bits(anchor);
    const uint32_t half = (1u << (dropped - 1)) - 1 + (bits >> dropped & 1);
    const uint32_t size = bits < rebias + (1u << 23) ? subnormal : (bits - rebias + half) >> dropped;
    if (kind == SMITH_UNSIGNED_ZERO) return size >= sign ? sign : size ? size | negative : 0;
    const uint32_t most = kind == SMITH_IEEE ? sign - (1u << mantissa) : sign - 1;
    if (x != x && kind == SMITH_IEEE) return negative | most | 1u << (mantissa - 1);
    if (x != x && kind == SMITH_NO_NAN) return negative ^ sign;
    return negative | (size < most ? size : most);
}

SMITH_INLINE float smith_decode_bfloat16(uint32_t code) { return smith_from_bits(code << 16); }
SMITH_INLINE uint32_t smith_encode_bfloat16(float x) {
    const uint32_t bits = smith_bits(x);
    return x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/* Powers of two alone, with no sign and no zero. */
SMITH_INLINE float smith_decode_float8_e8m0fnu(uint32_t code) {
    return smith_from_bits(code == 255 ? 0x7fc00000u : code ? code << 23 : 0x400000u);
}
SMITH_INLINE uint32_t smith_encode_float8_e8m0fnu(float x) {
    const uint32_t code = (smith_bits(x) + 0x400000u) >> 23;
    return !(x > 0) || code > 254 ? 255 : x < 0x1.8p-127f ? 0 : code;
}

#endif
