// The graph as the compiler sees it: a snapshot of pending nodes that holds no data, no scalar
// values and no source lines, so that one plan serves every evaluation of the same structure.
#pragma once

#include <absl/container/inlined_vector.h>

#include <string>
#include <vector>

#include "ir/op.h"

namespace lazyfuse::ir {

using Id = int;  // A position in Graph::values.
using Ids = absl::InlinedVector<Id, 4>;
inline constexpr Id kNone = -1;

struct Value : Operation {
  Ids operands{};         // Each comes earlier in the graph.
  bool backward = false;  // Recorded by a derivative rule.
  bool dead = false;      // An input that nothing can read afterwards, so it may be overwritten.
  bool held = false;      // Before any pass: a tensor keeps this value if it is stored.
};

struct Graph {
  std::vector<Value> values;
  std::vector<Id> outputs;

  Id size() const { return static_cast<Id>(values.size()); }
  const Value& operator[](Id id) const { return values[id]; }
  Id add(Value value) {
    values.push_back(std::move(value));
    return size() - 1;
  }
};

// Throws unless every value obeys the rules in op.h.
void verify(const Graph& graph);

std::string to_string(const Graph& graph, Id id);  // "%3 = add %1 %2 : float32[2, 3]"
std::string to_string(const Graph& graph);

}  // namespace lazyfuse::ir
