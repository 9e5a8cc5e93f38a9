/* Whether a tile's inputs are near enough in size for Winograd's method.
 *
 * It mixes them all, and so leaves the rounding error of the largest in every output: also in one
 * whose own window is far smaller, or all zeros. Magnitudes are kept as bits, which compare as the
 * numbers do and put infinity and NaN above all others. */
#ifndef SMITH_MAGNITUDES_H
#define SMITH_MAGNITUDES_H

#include "vector.h"

enum {
    WIDEST_RANGE = 5 << 23,          /* A factor of 32. */
    LARGEST_SAFE = (127 + 96) << 23, /* Beyond 2^96 a transform might overflow. */
};

SMITH_INLINE vec_int smith_larger(vec_int a, vec_int b) {
#if SMITH_LANES == 8 && defined(__AVX2__) && !defined(__clang__)
    return __builtin_ia32_pmaxsd256(a, b);
#elif SMITH_LANES == 16 && defined(__AVX512F__) && !defined(__clang__)
    return __builtin_ia32_pmaxsd512_mask(a, b, a, -1);
#else
    return ((a > b) & a) | (~(a > b) & b);
#endif
}

SMITH_INLINE vec_int smith_raise_peak(vec_int peak, vec value) {
    return smith_larger(peak, (vec_int)value & 0x7fffffff);
}

/* `peaks` has one entry for each part of the tile. Every window holds a part whose bit is set in
 * `needed`, and each of those must come near the tile's peak in some channel. */
SMITH_INLINE bool smith_is_narrow(int parts, const vec_int *peaks, int32_t needed) {
    vec_int peak = peaks[0], near = {0};
    SMITH_UNROLL for (int part = 1; part < parts; part++) peak = smith_larger(peak, peaks[part]);
    int32_t lanes[LANES], largest = 0, found = 0;
    __builtin_memcpy(lanes, &peak, sizeof lanes);
    SMITH_ROLLED for (int lane = 0; lane < LANES; lane++)
        largest = lanes[lane] > largest ? lanes[lane] : largest;
    const int32_t too_small = largest - WIDEST_RANGE;
    SMITH_UNROLL for (int part = 0; part < parts; part++)
        near |= (peaks[part] > too_small) & (1 << part);
    __builtin_memcpy(lanes, &near, sizeof lanes);
    SMITH_ROLLED for (int lane = 0; lane < LANES; lane++) found |= lanes[lane];
    return largest < LARGEST_SAFE && (found & needed) == needed;
}

#endif
