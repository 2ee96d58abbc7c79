#include "lazyfuse/products.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "frontend/ops/layers/factors.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

Shape frontend::replace_last(const Shape& shape, size_t count, const Shape& rest) {
  Shape result(std::span(shape.begin(), shape.size() - std::min(count, shape.size())));
  for (const int64_t extent : rest) result.push_back(extent);
  return result;
}

Expr frontend::as_factor(const Call& call, const Expr& x, DType dtype) {
  call.require(dtype != bool_, "takes no bools; convert them with to()");
  return widen(cast(x, dtype));
}

Expr frontend::multiply(const Call& call, const Expr& a, const Expr& b, const Shape& batch) {
  const int64_t count = ir::numel(batch);
  const int64_t rows = a->shape[-2];
  const int64_t inner = a->shape[-1];
  const int64_t columns = b->shape[-1];
  const Shape shape = call.checked(replace_last(batch, 0, {rows, columns}));

  // With one matrix on the right, the left stack is one tall matrix. The right one's gradient is
  // then a single product too, and not a stack of them to store and sum.
  if (ir::numel(replace_last(b->shape, 2)) == 1) {
    return reshape(matmul(reshape(a, {1, count * rows, inner}), reshape(b, {1, inner, columns})),
                   shape);
  }
  const auto stack = [&](const Expr& x) {
    const Shape matrix{x->shape[-2], x->shape[-1]};
    const Expr all = broadcast(x, call.checked(replace_last(batch, 0, matrix)));
    return reshape(all, {count, matrix[0], matrix[1]});
  };
  return reshape(matmul(stack(a), stack(b)), shape);
}

Expr frontend::product_of(const Call& call, const Expr& x, const Expr& y) {
  const auto require = [&](bool holds, const char* problem) {
    call.require(holds, "shapes ", x->shape, " and ", y->shape, " do not multiply: ", problem);
  };
  require(x.ndim() > 0 && y.ndim() > 0, "each needs a dim");
  const Shape left = x.ndim() == 1 ? Shape{1, x->shape[0]} : x->shape;
  const Shape right = y.ndim() == 1 ? Shape{y->shape[0], 1} : y->shape;
  require(left[-1] == right[-2], "their inner dims differ");

  Shape batch = replace_last(left.size() > right.size() ? left : right, 2);
  for (int dim = -3; dim >= -std::min(ir::rank(left), ir::rank(right)); --dim) {
    require(left[dim] == right[dim] || left[dim] == 1 || right[dim] == 1,
            "their batch dims do not broadcast");
    batch[dim + 2] = left[dim] == 1 ? right[dim] : left[dim];
  }
  Shape shape = call.checked(batch);
  if (x.ndim() > 1) shape.push_back(left[-2]);
  if (y.ndim() > 1) shape.push_back(right[-1]);

  return reshape(multiply(call, reshape(x, left), reshape(y, right), batch), shape);
}

Expr frontend::transposed(const Expr& x) {
  std::vector<int64_t> order(x.ndim());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[x.ndim() - 2], order.back());
  return permute(x, order);
}

Expr frontend::take_bias(Call& call, const std::optional<Tensor>& given, int64_t outputs,
                         DType& dtype) {
  if (!given) return {};
  const Expr bias = call.take(*given);
  call.require(bias->shape == Shape{outputs}, "the bias must have shape ", Shape{outputs}, ", not ",
               bias->shape);
  dtype = call.promote(dtype, bias->dtype);
  return as_factor(call, bias, dtype);
}

Expr frontend::with_bias(const Expr& y, const Expr& bias, int dims_after_outputs) {
  if (!bias.defined()) return y;
  const Shape ones(std::vector<int64_t>(dims_after_outputs, 1));
  return y + broadcast(reshape(bias, replace_last(bias->shape, 0, ones)), y->shape);
}

Tensor matmul(In a, In b) {
  Call call("matmul", a);
  const Expr x = call.take(a);
  const Expr y = call.take(b);
  const DType dtype = call.promote(x->dtype, y->dtype);
  return Call::finish(
      cast(product_of(call, as_factor(call, x, dtype), as_factor(call, y, dtype)), dtype));
}

Tensor linear(In x, In weight, LinearOptions options) {
  Call call("linear", x);
  const Expr inputs = call.take(x);
  const Expr matrix = call.take(weight);
  call.require(matrix.ndim() == 2 && inputs.ndim() > 0 && inputs->shape[-1] == matrix->shape[1],
               "a weight of shape ", matrix->shape, " is not [outputs, inputs] for shape ",
               inputs->shape);
  DType dtype = call.promote(inputs->dtype, matrix->dtype);
  const Expr bias = take_bias(call, options.bias, matrix->shape[0], dtype);
  const Expr y =
      product_of(call, as_factor(call, inputs, dtype), as_factor(call, transposed(matrix), dtype));
  return Call::finish(cast(with_bias(y, bias, 0), dtype));
}

}  // namespace lazyfuse
