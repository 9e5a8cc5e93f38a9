/* Whether this processor has the instructions that the compiler was allowed to use. */
#ifndef PROCESSOR_H
#define PROCESSOR_H

#include <stdbool.h>

#include "config.h"

#if defined(__x86_64__) && defined(__AVX2__)
#include <cpuid.h>

/* Marks a function that must run before that is known, or after it has turned out false. */
#define ANY_PROCESSOR \
    __attribute__((noinline, target("no-sse3,no-bmi,no-bmi2,no-lzcnt,no-movbe,no-popcnt")))

ANY_PROCESSOR static bool processor_suits(void) {
    unsigned basic = bit_AVX | bit_F16C | bit_FMA | bit_MOVBE | bit_OSXSAVE;
    unsigned extended = bit_AVX2 | bit_BMI | bit_BMI2;
    unsigned saved = 0x06; /* The registers that the operating system must preserve. */
#ifdef __AVX512F__
    extended |= bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
    saved |= 0xe0;
#endif
    unsigned a, b, c, d;
    __cpuid(0, a, b, c, d);
    if (a < 7) return false;
    __cpuid(1, a, b, c, d);
    if ((c & basic) != basic) return false;
    __cpuid_count(7, 0, a, b, c, d);
    if ((b & extended) != extended) return false;
#ifdef __AVX512VNNI__
    if (!(c & 1u << 11)) return false;
#endif
#ifdef __AVXVNNI__
    __cpuid_count(7, 1, a, b, c, d);
    if (!(a & 1u << 4)) return false;
#endif
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    return (a & saved) == saved;
}
#elif SMITH_FLOAT16_PRODUCTS && defined(__linux__)
#include <sys/auxv.h>

#define ANY_PROCESSOR
static bool processor_suits(void) { return getauxval(AT_HWCAP) & 1 << 10; /* HWCAP_ASIMDHP */ }
#else
#define ANY_PROCESSOR
static bool processor_suits(void) { return true; }
#endif

#endif
