/* The two steps of requantising. Every form of each gives the same bits. */
#ifndef SMITH_FIXED_POINT_H
#define SMITH_FIXED_POINT_H

#include "runtime.h"

/* total + floor(x * 2^shift * multiplier / 2^32), where x * 2^shift fits 32 bits. */
SMITH_INLINE int32_t smith_add_scaled(int32_t total, int32_t x, int shift, int32_t multiplier) {
    x = (int32_t)((uint32_t)x << shift);
#if defined(__ARM_FEATURE_DSP) && defined(__GNUC__) && !defined(__aarch64__)
    __asm__("smmla %0, %1, %2, %3" : "=r"(x) : "r"(x), "r"(multiplier), "r"(total));
    return x;
#elif defined(__ARM_ARCH_6M__) /* No multiplication gives the high half. */
    const int32_t x_low = x & 0xffff, x_high = x >> 16;
    const int32_t low = multiplier & 0xffff, high = multiplier >> 16;
    const int32_t middle = x_high * low + (int32_t)((uint32_t)x_low * (uint32_t)low >> 16);
    return total + x_high * high + (middle >> 16) + ((x_low * high + (middle & 0xffff)) >> 16);
#else
    return total + (int32_t)((int64_t)x * multiplier >> 32);
#endif
}

/* floor(x / 2^shift), or the nearest int8. `shift` is a constant from 1 to 31. */
#if defined(__ARM_FEATURE_SAT) && defined(__GNUC__) && !defined(__aarch64__)
#define smith_saturate(x, shift)                                                   \
    __extension__({                                                                \
        int32_t code_;                                                             \
        __asm__("ssat %0, #8, %1, asr %2" : "=r"(code_) : "r"(x), "I"(shift));     \
        code_;                                                                     \
    })
#else
SMITH_INLINE int32_t smith_saturate(int32_t x, int shift) {
    x >>= shift;
    return x == (int8_t)x ? x : (x >> 31) ^ 127;
}
#endif

#endif
