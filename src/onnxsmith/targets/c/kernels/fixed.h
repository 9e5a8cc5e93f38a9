/* Products of many rows and 4-bit weights, in fixed point.
 *
 * x86 multiplies int16 values faster than floats. Each segment of a row is scaled to int16 by its
 * largest magnitude, which moves a product thousands of times less than rounding its weights did.
 * It serves models that permit this. Few rows, and numbers that do not scale safely, go to
 * `smith_compressed_product`. */
#ifndef SMITH_FIXED_H
#define SMITH_FIXED_H

#include "compressed.h"

/* The zero points must be codes, and the scales finite. */
void smith_fixed_product(smith_context *context, const smith_compressed_call *call);

#endif
