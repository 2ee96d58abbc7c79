// The one way in which passes change a graph: they build it again, value by value.
#pragma once

#include <absl/container/flat_hash_set.h>
#include <absl/functional/function_ref.h>

#include "ir/graph/graph.h"
#include "ir/plan/plan.h"

namespace lazyfuse::passes {

// A graph under construction, in which equal values are one value.
class GraphBuilder {
 public:
  explicit GraphBuilder(ir::Id expected_size);
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;

  ir::Id add(ir::Value value);
  ir::Value operator[](ir::Id id) const { return graph_[id]; }  // A copy, since add() moves them.

  // Infers the type, and takes only the direction and the piece from `like`.
  ir::Id infer(ir::Op op, const ir::Value& like, ir::Ids operands, ir::Attributes attributes = {});
  // These take their dtype too from `like`.
  ir::Id add(ir::Op op, const ir::Value& like, const Shape& shape, ir::Ids operands,
             ir::Attributes attributes = {});
  ir::Id literal(const ir::Value& like, const Shape& shape, ir::Bits bits);

  ir::Graph take() { return std::move(graph_); }

 private:
  // Hashes and compares ids as the values that they name.
  struct ByValue {
    size_t operator()(ir::Id id) const;
    bool operator()(ir::Id a, ir::Id b) const;
    const ir::Graph* graph;
  };

  ir::Graph graph_;
  absl::flat_hash_set<ir::Id, ByValue, ByValue> known_;  // Ids alone, to stay in the CPU's cache.
};

// A view of a stack of matrices, with its rows for columns.
ir::Id transposed(GraphBuilder& graph, ir::Id matrices);

// The value that holds the bytes of the first operand.
ir::Id base_of(const ir::Graph& graph, ir::Id update);

// Gives the replacement of the old graph's value `id`, whose operands are already replaced.
using Rule = absl::FunctionRef<ir::Id(GraphBuilder& graph, ir::Id id, ir::Value value)>;

// A pass that has nothing to do skips its rewrite.
bool contains(const ir::Graph& graph, ir::Op op);

// Of each value: by how many operands and outputs it is named.
std::vector<int> count_readers(const ir::Graph& graph);

// Drops the values that no output needs.
void remove_dead_values(ir::Plan& plan);

// Applies the rule to every value of the plan's graph, and then removes the dead ones.
void rewrite(ir::Plan& plan, Rule rule);

}  // namespace lazyfuse::passes
