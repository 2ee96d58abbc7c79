#include "passes/rewrites/scatters/scatters.h"

#include <algorithm>

#include "ir/index/access.h"
#include "passes/cost_model.h"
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

Id scatter_in_float64(GraphBuilder& graph, const Value& scatter) {
  Value wide = scatter;
  wide.dtype = float64;
  for (const int operand : {0, 2}) {
    const Id narrow = scatter.operands[operand];
    wide.operands[operand] = graph.add(Op::cast, wide, graph[narrow].shape, {narrow});
  }
  return graph.add(Op::cast, scatter, scatter.shape, {graph.add(wide)});
}

}  // namespace

void plan_scatters(ir::Plan& plan, const ir::Target& target) {
  const ir::Graph& old = plan.graph;
  if (!contains(old, Op::scatter)) return;
  rewrite(plan, [&](GraphBuilder& graph, Id id, const Value& value) {
    if (value.op != Op::scatter || value.combine() == Op::identity) return graph.add(value);
    if (ir::is_integer(value.dtype) && value.combine() != Op::mul) {
      return scatter_integers(graph, value, target);
    }
    const Value values = graph[value.operands[2]];
    if (!target.is_gpu()) {
      return is_better_in_float64(value, values) ? scatter_in_float64(graph, value)
                                                 : graph.add(value);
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
