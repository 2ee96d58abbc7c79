// Every public op, as a step of a random program.
#pragma once

#include <functional>
#include <string>

#include "tests/random/draw.h"

namespace lazyfuse::testing {

struct RandomOp {
  std::string name;
  // Draws the other arguments. It throws ArgumentError if the op does not suit `x`.
  std::function<Tensor(const Tensor& x, Draw& draw)> apply;
};

// In families of ops that are alike.
const std::vector<std::vector<RandomOp>>& random_ops();

// The same for long chains of views. Most of them keep the number of elements.
const std::vector<std::vector<RandomOp>>& chained_views();

// Ops that take a dim apart, reduce it or put it together, with some others.
const std::vector<std::vector<RandomOp>>& short_axis_ops();

// Ops that read each element's neighbours, with some others.
const std::vector<std::vector<RandomOp>>& stencil_ops();

// Reductions of transposed views and of windows, with some other ops.
const std::vector<std::vector<RandomOp>>& reduction_ops();

// Ops that mix the elements of each row, with some others.
const std::vector<std::vector<RandomOp>>& batch_ops();

}  // namespace lazyfuse::testing
