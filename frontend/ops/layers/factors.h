// What the ops that multiply matrices share.
#pragma once

#include "frontend/call.h"

namespace lazyfuse::frontend {

// The dims before the last `count`, and then `rest`.
Shape replace_last(const Shape& shape, size_t count, const Shape& rest = {});

// A tensor of `dtype`, as its products are summed.
Expr as_factor(const Call& call, const Expr& x, DType dtype);

// Of two stacks of matrices, whose other dims broadcast to `batch`.
Expr multiply(const Call& call, const Expr& a, const Expr& b, const Shape& batch);

// Of two factors, with the rules and the errors of the public `matmul`.
Expr product_of(const Call& call, const Expr& x, const Expr& y);

Expr transposed(const Expr& x);  // In its last two dims.

// One number for each output of a layer, if it is given. It takes part in the promotion of `dtype`.
Expr take_bias(Call& call, const std::optional<Tensor>& given, int64_t outputs, DType& dtype);
Expr with_bias(const Expr& y, const Expr& bias, int dims_after_outputs);

}  // namespace lazyfuse::frontend
