#include "ir/record/product.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "ir/index/access.h"
#include "ir/plan/library_product.h"

namespace lazyfuse::ir {
namespace {

// Where an element comes from, in the first tensor behind it that is in memory.
int64_t position_in_memory(const Graph& graph, Id id, Place place,
                           absl::FunctionRef<bool(Id)> is_stored) {
  IndexAlgebra algebra;
  const auto is_repeated = [&](Id operand) {
    return graph[operand].numel() == 1 || graph[operand].op == Op::expand;
  };
  while (!is_stored(id) && (is_elementwise(graph[id].op) || is_movement(graph[id].op))) {
    const Ids& operands = graph[id].operands;
    const auto fullest = std::ranges::min_element(operands, {}, is_repeated) - operands.begin();
    const int operand = is_elementwise(graph[id].op) ? static_cast<int>(fullest) : 0;
    place = source_of(algebra, graph, id, operand, place).place;
    id = operands[operand];
  }
  return algebra.flatten(place, graph[id].shape).offset;
}

bool library_product_is_valid(const Graph& graph, const Value& matmul) {
  const auto [inner, left, right] = LibraryProduct::of(matmul);
  const auto fits = [&](int operand, const MatrixLayout& layout, int64_t rows, int64_t columns) {
    const int64_t last = layout.offset + (matmul.shape[0] - 1) * layout.batch_step +
                         (rows - 1) * layout.row_step + (columns - 1) * layout.column_step;
    return layout.offset >= 0 && last < graph[matmul.operands[operand]].numel();
  };
  return fits(0, left, matmul.shape[1], inner) && fits(1, right, inner, matmul.shape[2]);
}

}  // namespace

int lowest_sm_with_tensor_cores(DType factors) {
  if (factors == float16) return kOldestGpu;
  return factors == bfloat16 || factors == int8 || factors == uint8 ? 80 : INT32_MAX;
}

bool is_tensor_core_product(DType factors, DType result) {
  if (is_half(factors)) return result == float32;
  return (factors == int8 || factors == uint8) && is_integer(result) && element_size(result) <= 4;
}

ProductSizes::ProductSizes(const Graph& graph, const Value& matmul)
    : batch(graph[matmul.operands[0]].shape[0]),
      rows(matmul.shape[1]),
      inner(graph[matmul.operands[0]].shape[2]),
      columns(matmul.shape[2]),
      span(matmul.attributes[0]) {}

bool matmul_is_valid(const Graph& graph, const Value& matmul) {
  if (matmul.operands.size() != 2 || rank(matmul.shape) != 3) return false;
  const Value& a = graph[matmul.operands[0]];
  const Value& b = graph[matmul.operands[1]];
  if (b.dtype != a.dtype || a.dtype == bool_) return false;
  if (a.dtype != matmul.dtype && !is_tensor_core_product(a.dtype, matmul.dtype)) return false;
  if (calls_library(matmul)) return is_float(a.dtype) && library_product_is_valid(graph, matmul);
  if (rank(matmul.attributes) != 1 || rank(a.shape) != 3 || is_half(matmul.dtype)) return false;
  const auto [batch, rows, inner, columns, span] = ProductSizes(graph, matmul);
  if (span != inner && (span <= 0 || span % kSpanUnit != 0)) return false;
  const int64_t parts = span == inner ? 1 : ceil_div(inner, span);
  return matmul.shape[0] == parts * batch && a.shape[1] == rows &&
         b.shape == Shape{batch, inner, columns};
}

// Steps are taken in the middle, away from the borders of pads.
bool is_row_major(const Graph& graph, Id operand, absl::FunctionRef<bool(Id)> is_stored) {
  const Shape& shape = graph[operand].shape;
  const auto distance_along = [&](int dim) {
    Place here{0, shape[1] / 2, shape[2] / 2};
    if (shape[dim] == 2) here[dim] = 0;
    Place next = here;
    if (shape[dim] > 1) next[dim] = here[dim] + 1;
    const int64_t step = position_in_memory(graph, operand, next, is_stored) -
                         position_in_memory(graph, operand, here, is_stored);
    return step == 0 ? std::numeric_limits<int64_t>::max() : std::abs(step);
  };
  return distance_along(2) <= distance_along(1);
}

expr::Expr expr::matmul(const Expr& a, const Expr& b) {
  return record(Op::matmul, a->dtype, {a->shape[0], a->shape[1], b->shape[2]}, {&a, &b},
                {a->shape[2]});
}

}  // namespace lazyfuse::ir
