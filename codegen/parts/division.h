// A GPU has no instruction that divides or takes a root, but a routine for each lane. These are
// quicker where its operands allow, and round as it does.
#pragma once

#include "codegen/parts/builder.h"

namespace lazyfuse::codegen {

// Of a float32 vector by a scalar, whose reciprocal the lanes share.
Val divide_by_scalar(Val dividend, Val divisor);

// A GPU's float32 division and square root take a slow way round for 0. These give the same bits
// without that, in a few more instructions.
Val divide_past_zeros(Val dividend, Val divisor);
Val root_past_zeros(Val x);

}  // namespace lazyfuse::codegen
