#include "passes/rewrite.h"

#include <absl/hash/hash.h>
#include <absl/types/span.h>

#include <algorithm>

#include "ir/graph/infer_type.h"

namespace lazyfuse::passes {

using ir::Id;

namespace {

void rename(std::vector<Id>& ids, const std::vector<Id>& names) {
  for (Id& id : ids) {
    if (id != ir::kNone) id = names[id];
  }
}

}  // namespace

size_t GraphBuilder::ByValue::operator()(Id id) const {
  const ir::Value& value = (*graph)[id];
  const auto extents = absl::MakeConstSpan(value.shape.begin(), value.shape.size());
  size_t hash = absl::HashOf(value.op, value.dtype, extents, value.operands);
  ir::for_each_word(value.attributes, [&](int64_t word) { hash = absl::HashOf(hash, word); });
  return hash;
}

bool GraphBuilder::ByValue::operator()(Id a, Id b) const {
  const ir::Operation& operation = (*graph)[a];
  return operation == (*graph)[b] && (*graph)[a].operands == (*graph)[b].operands;
}

GraphBuilder::GraphBuilder(Id expected_size)
    : known_(expected_size, ByValue{&graph_}, ByValue{&graph_}) {
  graph_.values.reserve(expected_size);
}

Id GraphBuilder::add(ir::Value value) {
  const auto [known, is_new] = known_.insert(graph_.add(std::move(value)));
  if (!is_new) graph_.values.pop_back();
  return *known;
}

Id GraphBuilder::add(ir::Op op, const ir::Value& like, const Shape& shape, ir::Ids operands,
                     ir::Attributes attributes) {
  ir::Value value{
      {op, like.dtype, shape, std::move(attributes)}, std::move(operands), like.backward};
  value.piece = like.piece;
  return add(std::move(value));
}

Id GraphBuilder::infer(ir::Op op, const ir::Value& like, ir::Ids operands,
                       ir::Attributes attributes) {
  ir::Value value{
      {.op = op, .attributes = std::move(attributes)}, std::move(operands), like.backward};
  value.piece = like.piece;
  absl::InlinedVector<const ir::Operation*, 3> types;
  for (const Id operand : value.operands) types.push_back(&graph_[operand]);
  ir::infer_type(value, types, ir::Declared::nothing);
  return add(std::move(value));
}

Id GraphBuilder::literal(const ir::Value& like, const Shape& shape, ir::Bits bits) {
  return add(ir::Op::literal, like, shape, {}, ir::Literal{bits});
}

Id transposed(GraphBuilder& graph, Id matrices) {
  const ir::Value value = graph[matrices];
  const ir::Attributes order = ir::Permutation{{0, 2, 1}};
  if (value.attributes == order) return value.operands[0];
  return graph.infer(ir::Op::permute, value, {matrices}, order);
}

Id base_of(const ir::Graph& graph, Id update) {
  Id id = graph[update].operands[0];
  while (graph[id].op == ir::Op::reshape) id = graph[id].operands[0];
  return id;
}

bool contains(const ir::Graph& graph, ir::Op op) {
  return std::ranges::find(graph.values, op, &ir::Value::op) != graph.values.end();
}

std::vector<int> count_readers(const ir::Graph& graph) {
  std::vector<int> readers(graph.size());
  for (const Id output : graph.outputs) ++readers[output];
  for (const ir::Value& value : graph.values) {
    for (const Id operand : value.operands) ++readers[operand];
  }
  return readers;
}

void remove_dead_values(ir::Plan& plan) {
  ir::Graph& graph = plan.graph;
  std::vector<bool> live(graph.size());
  for (const Id output : graph.outputs) live[output] = true;
  for (Id id = graph.size() - 1; id >= 0; --id) {
    if (!live[id]) continue;
    for (const Id operand : graph[id].operands) live[operand] = true;
  }

  std::vector<Id> names(graph.size(), ir::kNone);
  Id kept = 0;
  for (Id id = 0; id < graph.size(); ++id) {
    if (!live[id]) continue;
    if (kept != id) {
      for (Id& operand : graph.values[id].operands) operand = names[operand];
      graph.values[kept] = std::move(graph.values[id]);
    }
    names[id] = kept++;
  }
  graph.values.resize(kept);
  rename(graph.outputs, names);
  rename(plan.renamed, names);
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
