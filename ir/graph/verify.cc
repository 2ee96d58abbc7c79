#include <absl/strings/str_cat.h>

#include <algorithm>

#include "ir/check.h"
#include "ir/graph/graph.h"
#include "ir/graph/verify_indexing.h"
#include "ir/record/order.h"
#include "ir/record/product.h"

namespace lazyfuse::ir {
namespace {

// Each function here says whether a value obeys the rules of its kind of op.

bool elementwise_is_valid(const Graph& graph, const Value& value) {
  if (std::cmp_not_equal(value.operands.size(), arity(value.op))) return false;
  const DType dtype = graph[value.operands.back()].dtype;
  for (size_t position = 0; position < value.operands.size(); ++position) {
    const Value& operand = graph[value.operands[position]];
    const bool is_condition = value.op == Op::select && position == 0;
    if (operand.dtype != (is_condition ? bool_ : dtype)) return false;
    if (operand.shape != value.shape && rank(operand.shape) != 0) return false;
  }
  if (!accepts(value.op, dtype)) return false;
  if (value.op == Op::cast) return true;
  if (value.op == Op::bitcast) {
    return value.dtype != bool_ && element_size(value.dtype) == element_size(dtype);
  }
  return value.dtype == (is_comparison(value.op) ? bool_ : dtype);
}

bool pad_is_valid(const Value& value, const Shape& plain, const Shape& padded) {
  if (rank(value.attributes) != 1 + 2 * rank(plain) || rank(plain) != rank(padded)) return false;
  for (int dim = 0; dim < rank(plain); ++dim) {
    if (padded[dim] != value.before(dim) + plain[dim] + value.after(dim)) return false;
    const int64_t widest = std::max(value.before(dim), value.after(dim));
    const int64_t narrowest = std::min(value.before(dim), value.after(dim));
    if (value.border() == Border::circular && (narrowest < 0 || widest > plain[dim])) return false;
    if (widest <= 0) continue;
    if (value.border() == Border::reflect && widest >= plain[dim]) return false;
    if (value.border() == Border::replicate && plain[dim] == 0) return false;
  }
  return true;
}

bool unfold_is_valid(const Value& value, const Shape& plain, const Shape& windows) {
  if (rank(value.attributes) != 2 || rank(windows) != rank(plain) + 1) return false;
  if (value.dim() < 0 || value.dim() >= rank(plain) || value.window_step() < 1) return false;
  Shape expected = plain;
  expected[value.dim()] = (plain[value.dim()] - windows[-1]) / value.window_step() + 1;
  expected.push_back(windows[-1]);
  return windows[-1] <= plain[value.dim()] && windows == expected;
}

bool concat_is_valid(const Graph& graph, const Value& value) {
  if (value.operands.size() > kMaxConcat || rank(value.attributes) != 1) return false;
  int64_t total = 0;
  for (const Id operand : value.operands) {
    Shape shape = graph[operand].shape;
    total += std::exchange(shape[value.dim()], value.shape[value.dim()]);
    if (shape != value.shape || graph[operand].dtype != value.dtype) return false;
  }
  return total == value.shape[value.dim()];
}

bool scan_is_valid(const Graph& graph, const Value& value) {
  if (rank(value.attributes) != 4 || graph[value.operands[0]].shape != value.shape) return false;
  const Scan scan = Scan::of(value);
  if (scan.dim >= rank(value.shape) || scan.tile < 1 || !accepts(scan.combine, value.dtype))
    return false;
  const Lines lines(value.shape, scan.dim);
  if (scan.tile >= lines.length) return value.operands.size() == 1;
  const int64_t carries = lines.outer * (ceil_div(lines.length, scan.tile) - 1) * lines.inner;
  return value.operands.size() == 2 && graph[value.operands[1]].dtype == value.dtype &&
         graph[value.operands[1]].numel() == carries;
}

bool sort_is_valid(const Graph& graph, const Value& value) {
  if (value.operands.size() != 1 || rank(value.attributes) != 3) return false;
  const Value& keys = graph[value.operands[0]];
  const Runs runs = Runs::of(value);
  if (runs.dim < 0 || runs.dim >= rank(keys.shape) || runs.length < 1) return false;
  return is_unsigned(keys.dtype) && value.dtype == int64 && runs.kept <= runs.length &&
         value.shape == runs.result_shape(keys.shape);
}

// For the ops that keep the rank and treat each dim alone.
bool dims_are_valid(const Value& value, const Shape& from) {
  if (rank(from) != rank(value.shape)) return false;
  if (value.op == Op::permute) {
    const auto dims = std::views::iota(int64_t{0}, int64_t{rank(from)});
    if (!std::ranges::is_permutation(value.attributes, dims)) return false;
  }
  const auto dim_is_valid = [&](int dim) {
    const int64_t extent = value.shape[dim];
    switch (value.op) {
      case Op::permute: return extent == from[static_cast<int>(value.attributes[dim])];
      case Op::expand: return extent == from[dim] || from[dim] == 1;
      case Op::reduce: return extent == (value.reduces(dim) ? 1 : from[dim]);
      default: break;
    }
    if (extent == 0) return true;
    const int64_t last = value.start(dim) + (extent - 1) * value.step(dim);
    return std::min(value.start(dim), last) >= 0 && std::max(value.start(dim), last) < from[dim];
  };
  return std::ranges::all_of(std::views::iota(0, rank(from)), dim_is_valid);
}

bool is_valid(const Graph& graph, const Value& value) {
  if (is_elementwise(value.op)) return elementwise_is_valid(graph, value);
  if (is_indexing(value.op)) return indexing_is_valid(graph, value);
  const auto is_number = [&](Id id, DType dtype) {
    return graph[id].dtype == dtype && rank(graph[id].shape) == 0;
  };
  switch (value.op) {
    case Op::input:
    case Op::scalar:
    case Op::literal: return value.operands.empty() && rank(value.attributes) == 1;
    case Op::iota: return value.operands.empty() && (value.dtype == int32 || value.dtype == int64);
    case Op::matmul: return matmul_is_valid(graph, value);
    case Op::argsort:
    case Op::merge: return sort_is_valid(graph, value);
    case Op::random_bits:
      return value.dtype == uint32 && value.operands.size() == 2 &&
             is_number(value.operands[0], uint64) && is_number(value.operands[1], uint64);
    default: break;
  }

  if (value.operands.empty() || graph[value.operands[0]].dtype != value.dtype) return false;
  if (!is_movement(value.op) && is_half(value.dtype)) return false;
  const Shape& from = graph[value.operands[0]].shape;
  switch (value.op) {
    case Op::reshape: return numel(from) == value.numel();
    case Op::pad:
      if (value.border() == Border::constant &&
          (value.operands.size() != 2 || !is_number(value.operands[1], value.dtype))) {
        return false;
      }
      return pad_is_valid(value, from, value.shape);
    case Op::fold_pad: return pad_is_valid(value, value.shape, from);
    case Op::unfold: return unfold_is_valid(value, from, value.shape);
    case Op::fold_windows: return unfold_is_valid(value, value.shape, from);
    case Op::assign_slice: {
      if (value.operands.size() != 2 || from != value.shape) return false;
      const Value& fresh = graph[value.operands[1]];
      const Value slice{{Op::slice, fresh.dtype, fresh.shape, value.attributes}};
      return fresh.dtype == value.dtype && dims_are_valid(slice, from);
    }
    case Op::concat: return concat_is_valid(graph, value);
    case Op::scan: return scan_is_valid(graph, value);
    case Op::reduce_parts: return rank(value.shape) == 2;
    default: return dims_are_valid(value, from);
  }
}

}  // namespace

void verify(const Graph& graph) {
  for (Id id = 0; id < graph.size(); ++id) {
    const Value& value = graph[id];
    const auto is_earlier = [id](Id operand) { return operand >= 0 && operand < id; };
    const auto is_extent = [](int64_t extent) { return extent >= 0; };
    if (!std::ranges::all_of(value.operands, is_earlier) || rank(value.shape) > kMaxRank ||
        !std::ranges::all_of(value.shape, is_extent) || !is_valid(graph, value)) {
      fail(absl::StrCat("invalid value ", to_string(graph, id)));
    }
  }
  for (const Id output : graph.outputs) check(output >= 0 && output < graph.size(), "bad output");
}

}  // namespace lazyfuse::ir
