#include "passes/rewrite.h"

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

  std::vector<ir::Value> values = std::exchange(graph.values, {});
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

Id GraphBuilder::add(ir::Value value) {
  std::vector<int64_t> key{static_cast<int64_t>(value.op), static_cast<int64_t>(value.dtype),
                           ir::rank(value.shape), ir::rank(value.attributes)};
  key.insert(key.end(), value.shape.begin(), value.shape.end());
  key.insert(key.end(), value.attributes.begin(), value.attributes.end());
  key.insert(key.end(), value.operands.begin(), value.operands.end());
  const auto [entry, is_new] = known_.try_emplace(std::move(key), graph_.size());
  if (is_new) graph_.add(std::move(value));
  return entry->second;
}

Id GraphBuilder::add(ir::Op op, const ir::Value& like, const Shape& shape, ir::Ids operands,
                     const Shape& attributes) {
  return add({{op, like.dtype, shape, attributes}, std::move(operands), like.backward});
}

Id GraphBuilder::literal(const ir::Value& like, const Shape& shape, ir::Bits bits) {
  return add(ir::Op::literal, like, shape, {}, {static_cast<int64_t>(bits)});
}

void rewrite(ir::Plan& plan, Rule rule) {
  GraphBuilder builder;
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
