// What the tables of random ops are built from.
#pragma once

#include "tests/random/ops.h"

namespace lazyfuse::testing {

using Family = std::vector<RandomOp>;

// In `expression`, x is the operand and d draws the rest.
#define OP(name, expression) \
  {name, [](const Tensor& x, [[maybe_unused]] Draw& d) { return expression; }}
#define UNARY(f) OP(#f, f(x))

int64_t extent_of(const Tensor& x, int dim);  // Throws ArgumentError for a number.
Tensor permuted(const Tensor& x, Draw& d);
Tensor reshaped(const Tensor& x, Draw& d);

Family arithmetic();
Family views();
Family reductions();
Family orders();

}  // namespace lazyfuse::testing
