// A GPU has no instruction that divides, and its routine takes each lane apart. Lanes with one
// divisor can share its reciprocal, and still round as a division does.
#pragma once

#include "codegen/parts/builder.h"

namespace lazyfuse::codegen {

// Of a float32 vector by a scalar.
Val divide_by_scalar(Val dividend, Val divisor);

}  // namespace lazyfuse::codegen
