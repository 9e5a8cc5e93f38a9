/* sums += the dot product within each 32-bit word of two vectors. Nothing saturates.
 *
 * SMITH_BYTE_DOT is 1 where the left bytes are unsigned and 2 where they are signed. At 3 they are
 * unsigned, and the weights come with the limits that `qu8_gemm_maddubs.h` needs. The right ones
 * are always signed. The instructions are chosen here, by what the C compiler is told about the
 * processor, so the same weights serve with and without dot products. */
#ifndef SMITH_DOT_PRODUCT_H
#define SMITH_DOT_PRODUCT_H

#include "vector.h"

typedef uint16_t vec_halves __attribute__((vector_size(4 * SMITH_LANES)));
typedef uint32_t vec_unsigned __attribute__((vector_size(4 * SMITH_LANES)));

#if defined(__x86_64__) && (SMITH_LANES == 4 || (SMITH_LANES == 8 && defined(__AVX2__)) || \
                            (SMITH_LANES == 16 && defined(__AVX512BW__)))
#define SMITH_X86_VECTORS 1
#else
#define SMITH_X86_VECTORS 0
#endif

#if defined(__aarch64__) && SMITH_LANES == 4
#define SMITH_ARM_VECTORS 1
#else
#define SMITH_ARM_VECTORS 0
#endif

#if SMITH_X86_VECTORS && defined(__AVX512VNNI__) && (SMITH_LANES == 16 || defined(__AVX512VL__))
#define SMITH_VNNI(name) __asm__(name " %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b))
#elif SMITH_X86_VECTORS && defined(__AVXVNNI__) && SMITH_LANES < 16
#define SMITH_VNNI(name) __asm__("%{vex%} " name " %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b))
#endif

/* Whether bytes go to the kernel of `qu8_gemm_maddubs.h`. */
#if SMITH_BYTE_DOT == 3 && defined(__x86_64__) && defined(__AVX2__) && !defined(SMITH_VNNI)
#define SMITH_MADDUBS 1
#else
#define SMITH_MADDUBS 0
#endif

/* Words are addressed as floats, so that windows and tiles serve both. */
SMITH_INLINE vec_int load_words(const void *from) { return (vec_int)vec_load(from); }
SMITH_INLINE void store_words(int32_t *to, vec_int words) { vec_store((float *)to, (vec)words); }
SMITH_INLINE vec_int splat_word(const void *from) {
    int32_t word;
    __builtin_memcpy(&word, from, sizeof word);
    return word + (vec_int){0};
}

/* Half a vector of bytes, as a whole one of int16. */
SMITH_INLINE vec_int load_widened(const int8_t *from) {
    typedef int16_t shorts __attribute__((vector_size(4 * SMITH_LANES)));
    int8_t __attribute__((vector_size(2 * SMITH_LANES))) bytes;
    __builtin_memcpy(&bytes, from, sizeof bytes);
    return (vec_int)__builtin_convertvector(bytes, shorts);
}

/* The signed field of `bits` bits at `shift` in each word. */
SMITH_INLINE vec_int vec_field(vec_int words, int shift, int bits) {
    return (vec_int)((vec_unsigned)words << (32 - shift - bits)) >> (32 - bits);
}

/* Assembly keeps the compiler from regrouping the additions, which would spill the tile. */
SMITH_INLINE vec_int vec_dot_pairs(vec_int sums, vec_int a, vec_int b) {
#if defined(SMITH_VNNI)
    SMITH_VNNI("vpdpwssd");
    return sums;
#elif SMITH_X86_VECTORS && defined(__AVX2__)
    vec_int products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
            : "+v"(sums), "=&v"(products)
            : "v"(a), "v"(b));
    return sums;
#elif SMITH_X86_VECTORS
    __asm__("pmaddwd %1, %0" : "+x"(a) : "x"(b));
    return sums + a;
#elif SMITH_ARM_VECTORS
    vec_int low, high;
    __asm__("smull %0.4s, %2.4h, %3.4h\n\tsmull2 %1.4s, %2.8h, %3.8h\n\taddp %0.4s, %0.4s, %1.4s"
            : "=&w"(low), "=&w"(high)
            : "w"(a), "w"(b));
    return sums + low;
#elif defined(__wasm_simd128__) && SMITH_LANES == 4
    typedef int16_t shorts __attribute__((vector_size(16)));
    return sums + (vec_int)__builtin_wasm_dot_s_i32x4_i16x8((shorts)a, (shorts)b);
#else
    return sums + vec_field(a, 0, 16) * vec_field(b, 0, 16) + (a >> 16) * (b >> 16);
#endif
}

/* The same for two vectors. Without VNNI the second product overwrites `a`, which saves the
 * register that a tile of twelve sums lacks. */
SMITH_INLINE void vec_dot_pairs_twice(vec_int sums[2], vec_int a, const vec_int b[2]) {
#if SMITH_X86_VECTORS && defined(__AVX2__) && !defined(SMITH_VNNI)
    vec_int products;
    __asm__("vpmaddwd %4, %2, %3\n\tvpmaddwd %5, %2, %2\n\tvpaddd %3, %0, %0\n\tvpaddd %2, %1, %1"
            : "+v"(sums[0]), "+v"(sums[1]), "+&v"(a), "=&v"(products)
            : "v"(b[0]), "v"(b[1]));
#else
    sums[0] = vec_dot_pairs(sums[0], a, b[0]);
    sums[1] = vec_dot_pairs(sums[1], a, b[1]);
#endif
}

SMITH_INLINE vec_int vec_dot_bytes(vec_int sums, vec_int a, vec_int b) {
#if SMITH_BYTE_DOT != 2 && defined(SMITH_VNNI)
    SMITH_VNNI("vpdpbusd");
#elif SMITH_BYTE_DOT == 2 && SMITH_ARM_VECTORS && defined(__ARM_FEATURE_DOTPROD)
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
#elif SMITH_BYTE_DOT == 2 && SMITH_ARM_VECTORS
    vec_int low, high;
    __asm__("smull %1.8h, %3.8b, %4.8b\n\tsmull2 %2.8h, %3.16b, %4.16b\n\t"
            "saddlp %1.4s, %1.8h\n\tsaddlp %2.4s, %2.8h\n\t"
            "addp %1.4s, %1.4s, %2.4s\n\tadd %0.4s, %0.4s, %1.4s"
            : "+w"(sums), "=&w"(low), "=&w"(high)
            : "w"(a), "w"(b));
#elif SMITH_X86_VECTORS
    typedef int16_t signed_halves __attribute__((vector_size(4 * SMITH_LANES)));
#define ODD(x, type) (vec_int)((type)(x) >> 8)
#define EVEN(x, type) ODD((vec_halves)(x) << 8, type)
#if SMITH_BYTE_DOT == 2
    typedef signed_halves left;
#else
    typedef vec_halves left;
#endif
    sums = vec_dot_pairs(sums, EVEN(a, left), EVEN(b, signed_halves));
    sums = vec_dot_pairs(sums, ODD(a, left), ODD(b, signed_halves));
#undef EVEN
#undef ODD
#else
    SMITH_UNROLL for (int shift = 0; shift < 32; shift += 8) {
        const vec_int left = vec_field(a, shift, 8);
        sums += (SMITH_BYTE_DOT == 2 ? left : left & 255) * vec_field(b, shift, 8);
    }
#endif
    return sums;
}

/* Each half of a word is a float16 sum of its own. Only Arm's builds ask for this. */
SMITH_INLINE vec_int vec_add_float16_products(vec_int sums, vec_int a, vec_int b) {
#if SMITH_FLOAT16_PRODUCTS
    __asm__("fmla %0.8h, %1.8h, %2.8h" : "+w"(sums) : "w"(a), "w"(b));
#endif
    (void)a, (void)b;
    return sums;
}

SMITH_INLINE vec_int vec_add_halves(vec_int a, vec_int b) {
    return (vec_int)((vec_halves)a + (vec_halves)b);
}

/* The sum of each word's two halves, times a small factor. */
SMITH_INLINE vec_int vec_widen_halves(vec_int halves, int factor) {
    const vec_int both = factor * 0x10001 + (vec_int){0};
#if SMITH_X86_VECTORS && defined(__AVX2__)
    __asm__("vpmaddwd %2, %1, %0" : "=v"(halves) : "v"(halves), "v"(both));
    return halves;
#else
    return vec_dot_pairs((vec_int){0}, halves, both);
#endif
}

/* Unsigned by signed bytes, within each 16-bit half of a word. The caller knows that it fits. */
SMITH_INLINE vec_int vec_dot_halves(vec_int a, vec_int b) {
    vec_int halves = {0};
#if SMITH_X86_VECTORS && defined(__AVX2__)
    __asm__("vpmaddubsw %2, %1, %0" : "=v"(halves) : "v"(a), "v"(b));
#else
    SMITH_UNROLL for (int shift = 0; shift < 32; shift += 8) {
        const vec_int product = (a >> shift & 255) * vec_field(b, shift, 8) & 0xffff;
        halves = vec_add_halves(halves, (vec_int)((vec_unsigned)product << (shift & 16)));
    }
#endif
    return halves;
}

#endif
