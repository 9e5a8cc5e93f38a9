/* Arm's DSP extension, and the same in plain C for testing on another processor. */
#ifndef SMITH_DSP_H
#define SMITH_DSP_H

#include "runtime.h"

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the weights are packed for a little-endian processor"
#endif

/* Bytes 0 and 2 of a word as two int16, and bytes 1 and 3. */
typedef struct {
    int32_t even, odd;
} smith_pairs;

#if defined(__ARM_FEATURE_DSP) && defined(__GNUC__) && !defined(__aarch64__)
/* `volatile` keeps these in the order written, which needs no more registers than there are. */
SMITH_INLINE smith_pairs smith_unpack(int32_t word) {
    smith_pairs pairs;
    __asm__ volatile("sxtb16 %0, %1" : "=r"(pairs.even) : "r"(word));
    __asm__ volatile("sxtb16 %0, %1, ror #8" : "=r"(pairs.odd) : "r"(word));
    return pairs;
}

#define SMITH_MULTIPLY_ADD(name)                                              \
    SMITH_INLINE int32_t smith_##name(int32_t a, int32_t b, int32_t sum) {    \
        __asm__ volatile(#name " %0, %1, %2, %0" : "+r"(sum) : "r"(a), "r"(b)); \
        return sum;                                                           \
    }
SMITH_MULTIPLY_ADD(smlabb)
SMITH_MULTIPLY_ADD(smlatt)
SMITH_MULTIPLY_ADD(smlad)
#else
SMITH_INLINE smith_pairs smith_unpack(int32_t word) {
    const int32_t even = (uint16_t)(int8_t)word | (int8_t)(word >> 16) * 65536;
    return (smith_pairs){even, (uint16_t)(int8_t)(word >> 8) | (word >> 24) * 65536};
}

SMITH_INLINE int32_t smith_smlabb(int32_t a, int32_t b, int32_t sum) {
    return (int32_t)((uint32_t)sum + (uint32_t)((int16_t)a * (int16_t)b));
}
SMITH_INLINE int32_t smith_smlatt(int32_t a, int32_t b, int32_t sum) {
    return smith_smlabb(a >> 16, b >> 16, sum);
}
SMITH_INLINE int32_t smith_smlad(int32_t a, int32_t b, int32_t sum) {
    return smith_smlatt(a, b, smith_smlabb(a, b, sum));
}
#endif

SMITH_INLINE smith_pairs smith_load_pairs(const int8_t *bytes) {
    int32_t word;
    __builtin_memcpy(&word, bytes, sizeof word);
    return smith_unpack(word);
}

/* Widens `count` codes, a multiple of four, into a patch. */
SMITH_INLINE void smith_stage(int32_t *line, int32_t place, const int8_t *codes, int32_t count) {
    line += place / 2;
    for (const int8_t *const end = codes + count; codes != end; codes += 4) {
        const smith_pairs pairs = smith_load_pairs(codes);
        *line++ = pairs.even;
        *line++ = pairs.odd;
    }
}

SMITH_INLINE void smith_stage_one(int32_t *line, int32_t place, int16_t code) {
    __builtin_memcpy((char *)line + 2 * place, &code, sizeof code);
}

/* One tap of a depthwise filter, for four channels. */
SMITH_INLINE void smith_filter_word(const int8_t *codes, int32_t weights, int32_t *a, int32_t *b,
                               int32_t *c, int32_t *d) {
    const smith_pairs x = smith_load_pairs(codes), w = smith_unpack(weights);
    *a = smith_smlabb(x.even, w.even, *a);
    *b = smith_smlabb(x.odd, w.odd, *b);
    *c = smith_smlatt(x.even, w.even, *c);
    *d = smith_smlatt(x.odd, w.odd, *d);
}

#endif
