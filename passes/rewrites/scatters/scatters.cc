#include "passes/rewrites/scatters/scatters.h"

#include <algorithm>

#include "ir/index/access.h"
#include "passes/cost_model.h"
#include "passes/rewrites/formula.h"
#include "passes/rewrites/scatters/methods.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Op;
using ir::Value;

// A CPU adds floats to their bins one by one, and then must keep each bin's error too. For scalars
// it is quicker to add in float64, if there are enough of them to repay converting the base.
bool is_better_in_float64(const Value& scatter, const Value& values) {
  return scatter.combine() == Op::add && scatter.dtype == float32 &&
         values.shape[1] > std::max(ir::kMostPlainTerms, scatter.shape[1] / 4) &&
         values.shape[2] < kShortestCpuRow;
}

Id scatter_on_cpu(GraphBuilder& graph, const Value& scatter) {
  const bool has_parts = is_better_in_parts(scatter, graph[scatter.operands[2]]);
  return has_parts ? sum_in_parts(graph, scatter) : graph.add(scatter);
}

Id scatter_in_float64(GraphBuilder& graph, const Value& scatter) {
  Value wide = scatter;
  wide.dtype = float64;
  for (const int operand : {0, 2}) {
    const Id narrow = scatter.operands[operand];
    wide.operands[operand] = graph.add(Op::cast, wide, graph[narrow].shape, {narrow});
  }
  return graph.add(Op::cast, scatter, scatter.shape, {scatter_on_cpu(graph, wide)});
}

// A map writes every bin. That costs nothing more if the base must be computed anyway, or if its
// lines are too short to touch only a part of them.
bool is_better_as_map(const ir::Graph& graph, Id id, const ir::Target& target) {
  constexpr int64_t kShortLineBytes = 64;
  const Value& scatter = graph[id];
  const Op base = graph[base_of(graph, id)].op;
  const bool may_be_in_place = base == Op::input || base == Op::scatter;
  return graph[scatter.operands[1]].shape[1] <= ir::kMostInterleaved &&
         pays_to_unroll(scatter, target) &&
         (!may_be_in_place || scatter.bytes() <= kShortLineBytes * scatter.shape[0]);
}

// Each bin looks at the few values of its line.
Id scatter_by_selecting(GraphBuilder& graph, const Value& scatter) {
  Formula f(graph, scatter);
  const Shape& shape = scatter.shape;
  const auto spread = [&](Id id) { return f.add(Op::expand, graph[id].dtype, shape, {id}); };
  const Value positions = graph[scatter.operands[1]];
  const Id own = spread(f.positions_along(shape, 1, positions.dtype));
  Id result = scatter.operands[0];
  for (int64_t turn = 0; turn < positions.shape[1]; ++turn) {
    const auto of_turn = [&](Id all) {
      const ir::Slicing one{{0, turn, 0}, {1, 1, 1}};
      return spread(f.add(Op::slice, graph[all].dtype, {shape[0], 1, shape[2]}, {all}, one));
    };
    Id changed = of_turn(scatter.operands[2]);
    if (scatter.combine() != Op::identity) changed = f.infer(scatter.combine(), {result, changed});
    result = f.select(f.infer(Op::equal, {of_turn(scatter.operands[1]), own}), changed, result);
  }
  return result;
}

}  // namespace

void plan_scatters(ir::Plan& plan, const ir::Target& target) {
  const ir::Graph& old = plan.graph;
  if (!contains(old, Op::scatter)) return;
  rewrite(plan, [&](GraphBuilder& graph, Id id, const Value& value) {
    if (value.op != Op::scatter) return graph.add(value);
    if (is_better_as_map(old, id, target)) return scatter_by_selecting(graph, value);
    if (value.combine() == Op::identity) return graph.add(value);
    if (ir::is_integer(value.dtype) && value.combine() != Op::mul) {
      return scatter_integers(graph, value, target);
    }
    const Value values = graph[value.operands[2]];
    if (!target.is_gpu()) {
      return is_better_in_float64(value, values) ? scatter_in_float64(graph, value)
                                                 : scatter_on_cpu(graph, value);
    }

    Shape distinct = values.shape;
    for (const int dim : {0, 2}) {
      if (ir::is_repeated(old, old[id].operands[1], dim, [](Id /*id*/) { return false; }))
        distinct[dim] = 1;
    }
    if (value.combine() != Op::mul && atomics_pay(value, values.numel(), ir::numel(distinct))) {
      if (value.combine() != Op::add) return extreme_of_bits(graph, value, target);
      if (fits_fixed_point(values)) return sum_in_fixed_point(graph, value, target);
    }
    return scatter_by_sorting(graph, value, distinct);
  });
}

}  // namespace lazyfuse::passes
