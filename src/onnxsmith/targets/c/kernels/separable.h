/* A depthwise window between pointwise products, as mobile networks have them. The lines of an
 * image go through all three while they are in the cache. */
#ifndef SMITH_SEPARABLE_H
#define SMITH_SEPARABLE_H

#include "depthwise.h"
#include "gemm.h"

/* Each reads the result of the one before, and either product may be left empty. Both are
 * `f32_gemm.h`'s. Only the last result is complete afterwards. The others are scratch, in which a
 * pixel may be in any row, so their epilogues must treat all rows alike. The window's images
 * are flat: one pixel deep. */
typedef struct {
    smith_gemm_call expand;
    smith_depthwise_call filter;
    smith_gemm_call project;
} smith_separable_call;

void smith_separable(smith_context *context, const smith_separable_call *call);

#endif
