// What the instructions for products compute, for the simulator.
#pragma once

#include <absl/functional/function_ref.h>

#include <span>

#include "tests/support/scalar.h"

namespace lazyfuse::testing {

struct WarpRegister {
  DType dtype;
  std::span<Bits> lanes;  // Of thread 0, then of thread 1, and so on.
};

// `load` gives an element of the row that thread number `row` names, to the thread `reader`.
void load_matrices(bool transposed, absl::FunctionRef<Bits(int row, int element, int reader)> load,
                   WarpRegister result);

// Floats are rounded once for each instruction.
void multiply_matrices(WarpRegister a, WarpRegister b, WarpRegister sums, WarpRegister result);

// Code::regroup, on one thread's lanes.
void regroup(WarpRegister from, WarpRegister to);

// One lane of Code::dot.
Bits dot(DType dtype, Bits a, Bits b, Bits sum);

}  // namespace lazyfuse::testing
