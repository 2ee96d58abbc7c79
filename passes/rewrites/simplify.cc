#include "passes/rewrites/simplify.h"

#include <algorithm>

#include "passes/rewrite.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Op;
using ir::Value;

Id reshape(GraphBuilder& graph, Id id, const Value& like, const Shape& shape) {
  if (graph[id].op == Op::reshape) id = graph[id].operands[0];
  return graph[id].shape == shape ? id : graph.add(Op::reshape, like, shape, {id});
}

Id broadcast(GraphBuilder& graph, Id number, const Value& like) {
  const Shape ones(std::vector<int64_t>(like.shape.size(), 1));
  const Id reshaped = reshape(graph, number, like, ones);
  return like.shape == ones ? reshaped : graph.add(Op::expand, like, like.shape, {reshaped});
}

// The replacement of a value that has elements, though its operand has none.
Id from_nothing(GraphBuilder& graph, const Value& value) {
  if (value.op == Op::pad) return broadcast(graph, value.operands[1], value);
  const Op combine = value.op == Op::reduce ? value.combine() : Op::add;
  return graph.literal(value, value.shape, ir::neutral_element(combine, value.dtype));
}

bool all_are(const ir::Ints& numbers, int64_t wanted) {
  return std::ranges::count(numbers, wanted) == std::ssize(numbers);
}

bool does_nothing(const Value& value, const Value& operand) {
  if (value.shape != operand.shape || value.dtype != operand.dtype) return false;
  switch (value.op) {
    case Op::identity:
    case Op::cast:
    case Op::bitcast:
    case Op::expand:
    case Op::concat: return true;
    case Op::permute: return std::ranges::is_sorted(value.as<ir::Permutation>().order);
    case Op::slice: return all_are(value.as<ir::Slicing>().steps, 1);
    case Op::pad:
    case Op::fold_pad: return all_are(value.as<ir::Padding>().before, 0);
    case Op::scan: return value.as<ir::Scan>().tile == 1;
    case Op::reduce: return value.combine() != Op::add || !ir::is_float(value.dtype);
    default: return false;
  }
}

bool is_one(const GraphBuilder& graph, Id id) {
  while (graph[id].op == Op::expand || graph[id].op == Op::reshape) id = graph[id].operands[0];
  const Value& value = graph[id];
  return value.op == Op::literal &&
         value.as<ir::Literal>().bits == ir::from_integer(1, value.dtype);
}

Id simplified(GraphBuilder& graph, Id /*id*/, Value value) {
  if (value.numel() == 0) return graph.literal(value, value.shape, 0);
  if (value.operands.empty()) return graph.add(value);

  if (value.op == Op::concat) {
    const auto empty =
        std::ranges::remove_if(value.operands, [&](Id id) { return graph[id].numel() == 0; });
    value.operands.erase(empty.begin(), empty.end());
  }
  const Id first = value.operands[0];
  const Value operand = graph[first];
  const bool updates = value.op == Op::assign_slice || value.op == Op::scatter;
  if (updates && graph[value.operands[1]].numel() == 0) return first;
  if (operand.numel() == 0) return from_nothing(graph, value);
  if (does_nothing(value, operand)) return first;
  if (value.op == Op::div && operand.shape == value.shape && is_one(graph, value.operands[1])) {
    return first;
  }
  if (value.op == Op::cast && operand.op == Op::cast && operand.dtype == float32 &&
      ir::is_half(value.dtype) && graph[operand.operands[0]].dtype == value.dtype) {
    return operand.operands[0];
  }
  if (value.op == Op::reshape) return reshape(graph, first, value, value.shape);
  if (value.op == Op::reduce && value.shape == operand.shape) {  // The sum of -0 alone is 0.
    return graph.add(Op::add, value, value.shape, {first, graph.literal(value, {}, 0)});
  }
  return graph.add(value);
}

}  // namespace

void simplify(ir::Plan& plan) { rewrite(plan, simplified); }

void share_reshaped_outputs(ir::Plan& plan) {
  for (std::vector<Id>* ids : {&plan.graph.outputs, &plan.renamed}) {
    for (Id& id : *ids) {
      if (id != ir::kNone && plan.graph[id].op == Op::reshape) id = plan.graph[id].operands[0];
    }
  }
  remove_dead_values(plan);
}

}  // namespace lazyfuse::passes
