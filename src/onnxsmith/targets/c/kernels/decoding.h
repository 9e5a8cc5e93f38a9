/* Attention for too few queries to fill a vector. */
#ifndef SMITH_DECODING_H
#define SMITH_DECODING_H

#include "attention.h"

void smith_attend_few(smith_context *context, const smith_attention_call *call);

#endif
