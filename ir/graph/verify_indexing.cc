#include "ir/graph/verify_indexing.h"

#include <algorithm>
#include <ranges>

namespace lazyfuse::ir {
namespace {

bool are_positions(const Value& value, const Shape& shape) {
  return (value.dtype == int32 || value.dtype == int64) && value.shape == shape;
}

bool differ_only_in_dim_1(const Shape& a, const Shape& b) {
  return rank(a) == 3 && rank(b) == 3 && a[0] == b[0] && a[2] == b[2];
}

bool gather_is_valid(const Value& value, const Value& x, const Value& positions) {
  if (x.dtype != value.dtype || rank(x.shape) != rank(value.shape)) return false;
  const auto fits = [&](int dim) { return dim == value.dim() || value.shape[dim] <= x.shape[dim]; };
  return are_positions(positions, value.shape) && value.dim() >= 0 && value.dim() < rank(x.shape) &&
         std::ranges::all_of(std::views::iota(0, rank(x.shape)), fits);
}

}  // namespace

bool indexing_is_valid(const Graph& graph, const Value& value) {
  const auto operand = [&](int position) -> const Value& {
    return graph[value.operands[position]];
  };
  const auto takes = [&](size_t operands, int attributes) {
    return value.operands.size() == operands && rank(value.attributes) == attributes;
  };
  switch (value.op) {
    case Op::check_index:
      return takes(1, 3) && is_integer(operand(0).dtype) && are_positions(value, operand(0).shape);
    case Op::gather: return takes(2, 1) && gather_is_valid(value, operand(0), operand(1));
    case Op::reduce_range:
      return takes(3, 1) && operand(0).dtype == value.dtype &&
             differ_only_in_dim_1(operand(0).shape, value.shape) &&
             are_positions(operand(1), value.shape) && are_positions(operand(2), value.shape);
    case Op::scatter:
      return takes(3, 1) && operand(0).dtype == value.dtype && operand(0).shape == value.shape &&
             operand(2).dtype == value.dtype && are_positions(operand(1), operand(2).shape) &&
             differ_only_in_dim_1(operand(2).shape, value.shape) &&
             (value.combine() == Op::identity || element_size(value.dtype) >= 4);
    default:
      return takes(2, 1) && rank(value.shape) == 2 && is_integer(value.dtype) &&
             operand(1).dtype == value.dtype && are_positions(operand(0), operand(1).shape);
  }
}

}  // namespace lazyfuse::ir
