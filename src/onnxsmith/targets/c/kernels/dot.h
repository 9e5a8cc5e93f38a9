/* sums += the dot product within each 32-bit word of two vectors. Nothing saturates.
 *
 * SMITH_BYTE_DOT is 1 where the left bytes are unsigned, 2 where they are signed, and 0 where
 * bytes are not used. At 3 they are unsigned, and the generator has made sure that no two
 * neighbouring products overflow int16. The right ones are always signed. */
#ifndef SMITH_DOT_H
#define SMITH_DOT_H

#include "vector.h"

typedef uint32_t vec_unsigned __attribute__((vector_size(4 * SMITH_LANES)));

#if defined(__x86_64__) && (SMITH_LANES == 4 || (SMITH_LANES == 8 && defined(__AVX2__)) || \
                            (SMITH_LANES == 16 && defined(__AVX512BW__)))
#define SMITH_X86_VECTORS 1
#else
#define SMITH_X86_VECTORS 0
#endif

/* The signed field of `bits` bits at `shift` in each word. */
SMITH_INLINE vec_int vec_field(vec_int words, int shift, int bits) {
    return (vec_int)((vec_unsigned)words << (32 - shift - bits)) >> (32 - bits);
}

/* Assembly keeps the compiler from regrouping the additions, which would spill the tile. */
SMITH_INLINE vec_int vec_dot_pairs(vec_int sums, vec_int a, vec_int b) {
#if SMITH_X86_VECTORS && defined(__AVX2__)
    vec_int products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
            : "+v"(sums), "=&v"(products)
            : "v"(a), "v"(b));
    return sums;
#elif SMITH_X86_VECTORS
    __asm__("pmaddwd %1, %0" : "+x"(a) : "x"(b));
    return sums + a;
#elif defined(__aarch64__) && SMITH_LANES == 4
    vec_int low, high;
    __asm__("smull %0.4s, %2.4h, %3.4h\n\tsmull2 %1.4s, %2.8h, %3.8h\n\taddp %0.4s, %0.4s, %1.4s"
            : "=&w"(low), "=&w"(high)
            : "w"(a), "w"(b));
    return sums + low;
#else
    return sums + vec_field(a, 0, 16) * vec_field(b, 0, 16) + (a >> 16) * (b >> 16);
#endif
}

SMITH_INLINE vec_int vec_dot_bytes(vec_int sums, vec_int a, const float *right) {
    const vec_int b = (vec_int)vec_load(right);
#if SMITH_BYTE_DOT == 1 && SMITH_X86_VECTORS && defined(__AVX512VNNI__)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#elif SMITH_BYTE_DOT == 1 && SMITH_X86_VECTORS && defined(__AVXVNNI__)
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
#elif SMITH_BYTE_DOT == 3 && SMITH_X86_VECTORS && defined(__AVX2__)
    /* The tile leaves no register for `b`. */
    vec_int products;
    (void)b;
    __asm__("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
            : "+v"(sums), "=&v"(products)
            : "v"(a), "m"(*(const vec_in_memory *)right), "v"(0x10001 + (vec_int){0}));
#elif SMITH_BYTE_DOT == 2 && defined(__ARM_FEATURE_DOTPROD) && SMITH_LANES == 4
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
#else
    SMITH_UNROLL for (int shift = 0; shift < 32; shift += 8) {
        const vec_int left = vec_field(a, shift, 8);
        sums += (SMITH_BYTE_DOT == 2 ? left : left & 255) * vec_field(b, shift, 8);
    }
#endif
    return sums;
}

#endif
