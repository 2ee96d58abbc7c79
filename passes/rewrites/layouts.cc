#include "passes/rewrites/layouts.h"

#include <algorithm>
#include <optional>

#include "ir/index/access.h"
#include "ir/index/product.h"
#include "passes/cost_model.h"
#include "passes/rewrite.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Index;
using ir::Op;
using ir::Value;

bool is_view(const Value& value) {
  return ir::is_movement(value.op) && (value.operands.size() == 1 || value.op == Op::pad);
}

Id source_of_views(const ir::Graph& graph, Id id) {
  while (is_view(graph[id])) id = graph[id].operands[0];
  return id;
}

// How far apart in the source the elements of each vector along a factor's dim lie, if that is
// regular. Neighbours count only if their vectors are aligned.
std::optional<int64_t> step_along(const ir::Graph& graph, Id id, int dim,
                                  const ir::Target& target) {
  const Shape& shape = graph[id].shape;
  const int64_t lanes = target.vector_bytes / element_size(graph[id].dtype);
  if (shape[dim] % lanes != 0) return std::nullopt;
  ir::IndexAlgebra algebra;
  const Index lane = algebra.variable({0, lanes - 1}, 1, true);
  ir::Place place = algebra.any_place(shape);
  place[dim] = algebra.variable({0, shape[dim] - lanes}, lanes) + lane;
  for (; is_view(graph[id]); id = graph[id].operands[0]) {
    place = source_of(algebra, graph, id, 0, place).place;
  }

  const Index position = algebra.flatten(place, graph[id].shape);
  const Index spread = algebra.per_lane_part(position);
  const int64_t step = spread.is_constant() ? 0 : spread.terms[0].scale;
  if (spread != lane * step) return std::nullopt;
  if (step == 1 && !algebra.is_multiple(position - lane, lanes)) return std::nullopt;
  return step;
}

// A GPU needs whole vectors only for its tensor cores. A CPU makes do with short runs.
bool suits_copy(const ir::Graph& graph, Id factor, int outer, const ir::Target& target) {
  const Id source = source_of_views(graph, factor);
  if (target.is_gpu()) return target.keeps_narrow(graph[source].dtype);
  const auto is_source = [&](Id id) { return id == source; };
  return ir::distance_along(graph, factor, outer, is_source) > ir::kMostInterleaved;
}

// The same elements, from a copy in which those `step` apart are neighbours.
Id through_copy(GraphBuilder& graph, Id id, int64_t step) {
  Value value = graph[id];
  if (is_view(value)) {
    value.operands[0] = through_copy(graph, value.operands[0], step);
    return graph.add(value);
  }
  // Only the dim with that step moves, so that each item of a batch stays together.
  int64_t stride = 1;
  for (int dim = ir::rank(value.shape) - 1; stride <= step; --dim) stride *= value.shape[dim];
  const Shape apart = stride % step == 0 ? Shape{value.numel() / stride, stride / step, step}
                                         : Shape{1, value.numel() / step, step};
  const Id view = transposed(graph, graph.add(Op::reshape, value, apart, {id}));
  const Id copy = graph.infer(Op::identity, value, {view});
  return graph.add(Op::reshape, value, value.shape, {transposed(graph, copy)});
}

// The same elements, with the pad under any windows stored. No tap then tests the border.
Id with_stored_border(GraphBuilder& graph, Id id) {
  Value value = graph[id];
  if (!is_view(value)) return id;
  const Id operand = value.operands[0];
  value.operands[0] = value.op == Op::unfold && graph[operand].op == Op::pad
                          ? graph.infer(Op::identity, graph[operand], {operand})
                          : with_stored_border(graph, operand);
  return value.operands[0] == operand ? id : graph.add(value);
}

}  // namespace

void lay_out_factors(ir::Plan& plan, const ir::Target& target) {
  if (!contains(plan.graph, Op::matmul)) return;
  const ir::Graph& old = plan.graph;
  rewrite(plan, [&](GraphBuilder& graph, Id id, Value value) {
    if (value.op != Op::matmul) return graph.add(value);
    for (const int operand : {0, 1}) {
      const Id factor = old[id].operands[operand];
      const Value& source = old[source_of_views(old, factor)];
      if (!copy_pays(ir::ProductSizes(old, old[id]), source.numel(), target)) continue;
      const std::optional<int64_t> inner = step_along(old, factor, 2 - operand, target);
      const std::optional<int64_t> outer = step_along(old, factor, 1 + operand, target);
      const int64_t step = inner.value_or(outer.value_or(0));
      if (step > 1 && outer != 1 && source.numel() % step == 0 &&
          suits_copy(old, factor, 1 + operand, target)) {
        value.operands[operand] = through_copy(graph, value.operands[operand], step);
      } else if (step != 1 && outer != 1 && target.is_gpu()) {
        value.operands[operand] = with_stored_border(graph, value.operands[operand]);
      }
    }
    return graph.add(value);
  });
}

}  // namespace lazyfuse::passes
