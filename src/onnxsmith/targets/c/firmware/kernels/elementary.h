/* With no vectors to fill, libm's logarithms, powers and angles are the quicker ones. */
#ifndef SMITH_ELEMENTARY_H
#define SMITH_ELEMENTARY_H

#include "scalar.h"

#define SMITH_ELEMENTARY(name) name##f

#endif
