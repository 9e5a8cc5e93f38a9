/* Attention whose two products are of int16, as in `qd16_tile.h`. The softmax stays in float32.
 *
 * Each query and each key is scaled by its own norm. Weights are scaled by the greatest of a query's
 * in a block of keys, and values by each column's sum in that block. Both widths are multiples of
 * 2*LANES, and a thread has twice the scratch of `attention.h`. */
#ifndef SMITH_FAST_ATTENTION_H
#define SMITH_FAST_ATTENTION_H

#include "attention.h"

void smith_fast_attention(smith_context *context, const smith_attention_call *call);

#endif
