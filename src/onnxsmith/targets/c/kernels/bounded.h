/* Convolution of unsigned by signed bytes on x86 without VNNI, exactly.
 *
 * There bytes multiply twice as fast as int16 values, but only into int16 sums. Over a run of
 * four words, each such sum is of eight products, and by Cauchy and Schwarz it is at most the
 * norm of its eight inputs times that of its positive, or of its negative, weights. The kernel
 * measures the inputs, and takes a slower way for the few runs that might overflow. */
#ifndef SMITH_BOUNDED_H
#define SMITH_BOUNDED_H

#include "integer.h"

void smith_bounded_conv(smith_context *context, const smith_integer_call *call);

#endif
