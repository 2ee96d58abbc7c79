#include "ir/index/product.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <map>

#include "ir/index/access.h"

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

}  // namespace

DType sums_of(DType factors) {
  if (element_size(factors) >= 4) return factors;
  return is_float(factors) ? float32 : int32;
}

DType multiplied_in(DType factors, const Target& target) {
  return target.keeps_narrow(factors) ? factors : sums_of(factors);
}

ProductSizes::ProductSizes(const Graph& graph, const Value& matmul)
    : batch(graph[matmul.operands[0]].shape[0]),
      rows(matmul.shape[1]),
      inner(graph[matmul.operands[0]].shape[2]),
      columns(matmul.shape[2]),
      span(matmul.op == Op::nest ? inner : matmul.as<Product>().span) {}

// Steps are taken in the middle, away from the borders of pads.
int64_t distance_along(const Graph& graph, Id operand, int dim,
                       absl::FunctionRef<bool(Id)> is_stored) {
  const Shape& shape = graph[operand].shape;
  Place here(shape.size());
  for (int each = 1; each < rank(shape); ++each) here[each] = shape[each] / 2;
  if (shape[dim] == 2) here[dim] = 0;
  Place next = here;
  if (shape[dim] > 1) next[dim] = here[dim] + 1;
  const int64_t step = position_in_memory(graph, operand, next, is_stored) -
                       position_in_memory(graph, operand, here, is_stored);
  return step == 0 ? std::numeric_limits<int64_t>::max() : std::abs(step);
}

bool is_row_major(const Graph& graph, Id operand, absl::FunctionRef<bool(Id)> is_stored) {
  return distance_along(graph, operand, 2, is_stored) <=
         distance_along(graph, operand, 1, is_stored);
}

std::optional<Matrices> as_matrices(const Graph& graph, Id factor,
                                    absl::FunctionRef<bool(Id)> is_stored) {
  const int64_t batch = graph[factor].shape[0];
  IndexAlgebra algebra;
  const Place any = algebra.any_place(graph[factor].shape);
  Place place = any;
  if (batch == 1) place[0] = 0;
  Id id = factor;
  for (; !is_stored(id) && is_movement(graph[id].op); id = graph[id].operands[0]) {
    if (graph[id].operands.size() > 1) return std::nullopt;
    place = source_of(algebra, graph, id, 0, place).place;
  }

  const Index position = algebra.flatten(place, graph[id].shape);
  Matrices matrices{id, position.offset, 0, 0, {}};
  std::map<int64_t, int64_t> scales{{1, 0}};  // Of the matrix's number, divided by each unit.
  for (const auto [atom, scale] : position.terms) {
    const Atom& part = algebra.atom(atom);
    if (part.kind == Atom::Kind::variable) {
      (atom == 0 ? scales[1] : atom == 1 ? matrices.row_step : matrices.column_step) = scale;
    } else if (part.kind == Atom::Kind::quotient && part.argument == any[0]) {
      scales[part.constant] = scale;
    } else {
      return std::nullopt;
    }
  }
  int64_t carried = 0;  // What a whole round of the lower digit would add.
  for (auto digit = scales.begin(); digit != scales.end(); ++digit) {
    const auto [unit, scale] = *digit;
    const int64_t next = std::next(digit) == scales.end() ? batch : std::next(digit)->first;
    const int64_t step = carried + scale;
    if (next % unit != 0 || step < 0) return std::nullopt;
    if (step > 0) matrices.digits.push_back({unit, next / unit, step});
    carried = step * (next / unit);
  }
  if (matrices.row_step < 0 || matrices.column_step < 0) return std::nullopt;
  return matrices;
}

bool are_transposes(const Graph& graph, Id a, Id b, absl::FunctionRef<bool(Id)> is_stored) {
  const Shape& shape = graph[a].shape;
  if (graph[b].shape != Shape{shape[0], shape[2], shape[1]}) return false;
  IndexAlgebra algebra;
  const auto source = [&](Id id, Place place) {
    for (; !is_stored(id) && is_kind<OpKind::view>(graph[id].op); id = graph[id].operands[0]) {
      place = source_of(algebra, graph, id, 0, place).place;
    }
    return std::pair(id, algebra.flatten(place, graph[id].shape));
  };
  const Place place = algebra.any_place(shape);
  return source(a, place) == source(b, {place[0], place[2], place[1]});
}

}  // namespace lazyfuse::ir
