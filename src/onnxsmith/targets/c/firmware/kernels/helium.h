/* Arm's M-profile vector extension. */
#ifndef SMITH_HELIUM_H
#define SMITH_HELIUM_H

#include <arm_mve.h>

#include "runtime.h"

/* Copies `count` codes into a patch. */
SMITH_INLINE void smith_stage(int8_t *line, int32_t place, const int8_t *codes, int32_t count) {
    int32_t done = 0;
    for (; done + 16 <= count; done += 16) vstrbq_s8(line + place + done, vldrbq_s8(codes + done));
    if (count % 16) {
        const mve_pred16_t rest = vctp8q((uint32_t)count % 16);
        vstrbq_p_s8(line + place + done, vldrbq_z_s8(codes + done, rest), rest);
    }
}

/* One tap of a depthwise filter, for four channels. */
SMITH_INLINE int32x4_t smith_filter_vector(const int8_t *codes, const int8_t *weights,
                                           int32x4_t sums) {
    return vaddq_s32(sums, vmulq_s32(vldrbq_s32(codes), vldrbq_s32(weights)));
}

/* As `smith_saturate`. */
SMITH_INLINE int32x4_t smith_saturate_vector(int32x4_t x, int32x4_t shift) {
    const int32x4_t whole = vshlq_s32(x, vnegq_s32(shift));
    return vminq_s32(vmaxq_s32(whole, vdupq_n_s32(-128)), vdupq_n_s32(127));
}

#endif
