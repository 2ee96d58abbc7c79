#include "passes/functions/batching.h"

#include <numeric>
#include <vector>

#include "ir/record/indexing.h"
#include "ir/record/loop.h"

namespace lazyfuse::passes {
namespace {

using ir::Op;
using namespace ir::expr;

// The same attributes, for tensors with one more dim in front.
struct Shift {
  void operator()(ir::Permutation& permutation) const {
    for (int& dim : permutation.order) ++dim;
    permutation.order.insert(permutation.order.begin(), 0);
  }
  void operator()(ir::Slicing& slicing) const {
    slicing.starts.insert(slicing.starts.begin(), 0);
    slicing.steps.insert(slicing.steps.begin(), 1);
  }
  void operator()(ir::Padding& padding) const {
    padding.before.insert(padding.before.begin(), 0);
    padding.after.insert(padding.after.begin(), 0);
  }
  void operator()(ir::Reduce& reduce) const { reduce.dims <<= 1; }
  void operator()(auto& attributes) const {
    if constexpr (requires { attributes.dim; }) ++attributes.dim;
  }
};

Expr record_on(const ir::Operation& each, const Shape& shape, const Exprs& operands,
               ir::Attributes attributes) {
  absl::InlinedVector<const Expr*, 3> pointers;
  for (const Expr& operand : operands) pointers.push_back(&operand);
  return record(each.op, each.dtype, shape, pointers, std::move(attributes));
}

// [items, a, b, c] as [items * a, b, c].
Expr merge_first(const Expr& x) {
  Shape shape = without_first(x->shape);
  shape[0] *= x->shape[0];
  return reshape(x, shape);
}

// An op whose operands are 3-d, and independent along dim 0.
Expr in_first_dim(const ir::Operation& each, const Batcheds& operands, int64_t items) {
  Exprs merged;
  for (const Batched& operand : operands) merged.push_back(merge_first(operand.stack(items)));
  const Expr result = record_on(each, each.shape, merged, each.attributes);
  return reshape(result, stacked(items, each.shape));
}

// `compute(x)`, with the items of the stack `x` side by side along one of their dims. An operand
// that the items share is then read once, and its gradient is never stored for each item.
Expr side_by_side(const Expr& x, int dim, const Shape& result_of_each, auto compute) {
  const int64_t items = x->shape[0];
  Shape joined = without_first(x->shape);
  joined[dim] *= items;
  const Expr result = compute(reshape(move_dim(x, 0, dim), joined));

  std::vector<int64_t> apart(result_of_each.begin(), result_of_each.end());
  apart.insert(apart.begin() + dim, items);
  return move_dim(reshape(result, Shape(apart)), dim, 0);
}

Expr batch_matmul(const ir::Operation& each, const Batcheds& operands, int64_t items) {
  const Expr& a = operands[0].x;
  const Expr& b = operands[1].x;
  if (!operands[1].is_stacked) {
    return side_by_side(a, 1, each.shape, [&](const Expr& rows) { return matmul(rows, b); });
  }
  if (!operands[0].is_stacked) {
    return side_by_side(b, 2, each.shape, [&](const Expr& columns) { return matmul(a, columns); });
  }
  return in_first_dim(each, operands, items);
}

}  // namespace

Expr Batched::stack(int64_t items) const {
  return is_stacked ? x : broadcast(x, stacked(items, x->shape));
}

Expr spread_items(const Expr& stack, const Shape& shape) {
  if (stack.ndim() > 1) return stack;
  Shape ones = shape;
  for (int dim = 0; dim < ir::rank(shape); ++dim) ones[dim] = 1;
  const int64_t items = stack->shape[0];
  return broadcast(reshape(stack, stacked(items, ones)), stacked(items, shape));
}

Expr move_dim(const Expr& x, int from, int to) {
  if (from == to) return x;
  std::vector<int64_t> order(x.ndim());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return permute(x, Shape(order));
}

Expr batch_primitive(const ir::Operation& each, const Batcheds& operands, int64_t items) {
  const Shape shape = stacked(items, each.shape);
  if (each.op == Op::matmul) return batch_matmul(each, operands, items);
  if (each.op == Op::scatter) return in_first_dim(each, operands, items);
  if (each.op == Op::gather && !operands[0].is_stacked) {
    const int dim = each.as<ir::Along>().dim;
    return side_by_side(operands[1].x, dim, each.shape,
                        [&](const Expr& all) { return gather(operands[0].x, dim, all); });
  }

  // The fill of a pad and the key of a draw are numbers that all items share.
  const bool takes_numbers =
      ir::is_elementwise(each.op) || each.op == Op::pad || each.op == Op::random_bits;
  Exprs stacks;
  for (const Batched& operand : operands) {
    if (takes_numbers && !operand.is_stacked && operand.x.ndim() == 0) {
      stacks.push_back(operand.x);
    } else if (ir::is_elementwise(each.op)) {
      stacks.push_back(spread_items(operand.stack(items), each.shape));
    } else {
      stacks.push_back(operand.stack(items));
    }
  }
  ir::Attributes attributes = each.attributes;
  std::visit(Shift{}, attributes);
  return record_on(each, shape, stacks, std::move(attributes));
}

}  // namespace lazyfuse::passes
