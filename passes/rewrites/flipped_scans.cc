#include "passes/rewrites/flipped_scans.h"

#include "passes/rewrite.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Op;
using ir::Value;

// Whether it is a flip, along its dim, of a scan that nothing else reads. Casts may lie between.
bool flips_scan(const ir::Graph& graph, const Value& flip, const std::vector<int>& readers) {
  if (flip.op != Op::slice) return false;
  Id id = flip.operands[0];
  while (graph[id].op == Op::cast && readers[id] == 1) id = graph[id].operands[0];
  const Value& scan = graph[id];
  return scan.op == Op::scan && readers[id] == 1 && scan.shape == flip.shape &&
         flip.as<ir::Slicing>().steps[scan.as<ir::Scan>().dim] < 0;
}

Id with_flip_first(GraphBuilder& graph, const Value& flip, Id id) {
  Value value = graph[id];
  Id& operand = value.operands[0];
  if (value.op == Op::cast) {
    operand = with_flip_first(graph, flip, operand);
  } else {
    operand = graph.add(Op::slice, value, value.shape, {operand}, flip.attributes);
    std::get<ir::Scan>(value.attributes).reversed ^= true;
  }
  return graph.add(value);
}

}  // namespace

void turn_flipped_scans(ir::Plan& plan) {
  if (!contains(plan.graph, Op::scan)) return;
  const std::vector<int> readers = count_readers(plan.graph);
  rewrite(plan, [&](GraphBuilder& graph, Id id, const Value& value) {
    return flips_scan(plan.graph, plan.graph[id], readers)
               ? with_flip_first(graph, value, value.operands[0])
               : graph.add(value);
  });
}

}  // namespace lazyfuse::passes
