// The CPU sorts long runs by counting, one byte of the keys at a time, from the lowest up.
#pragma once

#include "codegen/shapes/sort/merge.h"

namespace lazyfuse::codegen {

// Under this, the counters would outnumber the keys.
inline constexpr int kFewestToSortByRadix = 128;

// Stretches of `length` slots that start `stride` apart.
struct Stretches {
  Val count;
  Val stride;
  Val length;
};

// As sort_slots, for a block of one thread. Each stretch must be in the order of its positions.
Val sort_by_radix(Builder& builder, const Slots& slots, DType key_dtype, Stretches stretches,
                  int spare);

}  // namespace lazyfuse::codegen
