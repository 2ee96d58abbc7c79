// The three products that a convolution, its transpose and all their gradients are made of.
#pragma once

#include "frontend/ops/layers/windows.h"

namespace lazyfuse::frontend {

// Filters are [outputs, inputs of a group, window...]. Tensors and results have one dtype, but a
// bias is as take_bias() gives it. `extents` are the last dims of the result.
struct Filtering {
  Sliding sliding;
  int64_t groups = 1;

  // The convolution, or with `extents` its first pixels: each is a window times a filter.
  Expr gathered(const Call& call, const Expr& images, const Expr& filters, const Expr& bias,
                const Shape& extents = {}) const;

  // Its transpose: each pixel of `y` adds a multiple of a filter to its window.
  Expr spread(const Call& call, const Expr& y, const Expr& filters, const Shape& extents,
              const Expr& bias = {}) const;

  // The filters' gradient: the sum of each pixel of `y` times its window.
  Expr correlated(const Call& call, const Expr& images, const Expr& y) const;
};

}  // namespace lazyfuse::frontend
