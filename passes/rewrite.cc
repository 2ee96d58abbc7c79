#include "passes/rewrite.h"

#include <absl/hash/hash.h>
#include <absl/types/span.h>

#include <algorithm>

namespace lazyfuse::passes {

using ir::Id;

namespace {

void rename(std::vector<Id>& ids, const std::vector<Id>& names) {
  for (Id& id : ids) {
    if (id != ir::kNone) id = names[id];
  }
}

void remove_dead_values(ir::Plan& plan) {
  ir::Graph& graph = plan.graph;
  std::vector<bool> live(graph.size());
  for (const Id output : graph.outputs) live[output] = true;
  for (Id id = graph.size() - 1; id >= 0; --id) {
    if (!live[id]) continue;
    for (const Id operand : graph[id].operands) live[operand] = true;
  }

  if (std::ranges::count(live, false) == 0) return;

  std::vector<ir::Value> values = std::exchange(graph.values, {});
  graph.values.reserve(values.size());
  std::vector<Id> names(values.size(), ir::kNone);
  for (size_t id = 0; id < values.size(); ++id) {
    if (!live[id]) continue;
    for (Id& operand : values[id].operands) operand = names[operand];
    names[id] = graph.add(std::move(values[id]));
  }
  rename(graph.outputs, names);
  rename(plan.renamed, names);
}

}  // namespace

GraphBuilder::GraphBuilder(Id expected_size) : by_hash_(expected_size) {
  graph_.values.reserve(expected_size);
}

Id GraphBuilder::add(ir::Value value) {
  const auto items = [](const Shape& list) {
    return absl::MakeConstSpan(list.begin(), list.size());
  };
  ir::Ids& alike = by_hash_[absl::HashOf(value.op, value.dtype, items(value.shape),
                                         items(value.attributes), value.operands)];
  for (const Id id : alike) {
    const ir::Operation& known = graph_[id];
    if (known == value && graph_[id].operands == value.operands) return id;
  }
  return alike.emplace_back(graph_.add(std::move(value)));
}

Id GraphBuilder::add(ir::Op op, const ir::Value& like, const Shape& shape, ir::Ids operands,
                     const Shape& attributes) {
  return add({{op, like.dtype, shape, attributes}, std::move(operands), like.backward});
}

Id GraphBuilder::literal(const ir::Value& like, const Shape& shape, ir::Bits bits) {
  return add(ir::Op::literal, like, shape, {}, {static_cast<int64_t>(bits)});
}

bool contains(const ir::Graph& graph, ir::Op op) {
  return std::ranges::find(graph.values, op, &ir::Value::op) != graph.values.end();
}

void rewrite(ir::Plan& plan, Rule rule) {
  GraphBuilder builder(plan.graph.size());
  std::vector<Id> names;
  for (Id id = 0; id < plan.graph.size(); ++id) {
    ir::Value value = plan.graph[id];
    for (Id& operand : value.operands) operand = names[operand];
    names.push_back(rule(builder, id, std::move(value)));
  }
  plan.graph.values = builder.take().values;
  rename(plan.graph.outputs, names);
  rename(plan.renamed, names);
  remove_dead_values(plan);
}

}  // namespace lazyfuse::passes
