// A sum as two floats: the nearest one, and what that leaves out. It has twice the digits of its
// dtype, at the price of a dozen operations in that dtype.
#pragma once

#include "codegen/parts/builder.h"

namespace lazyfuse::codegen {

struct FloatPair {
  Val high;
  Val low;
};

FloatPair operator+(FloatPair a, FloatPair b);
FloatPair as_pair(Val value);

// Two float32 scalars as one uint64, which moves between threads like any other number.
Val pack(FloatPair pair);
FloatPair unpack(Val word);

}  // namespace lazyfuse::codegen
