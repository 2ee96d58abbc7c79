// The graph as the compiler sees it: a snapshot of pending nodes that holds no data, no scalar
// values and no source lines, so that one plan serves every evaluation of the same structure.
#pragma once

#include <absl/container/inlined_vector.h>

#include <string>
#include <vector>

#include "ir/check.h"
#include "ir/graph/attributes.h"

namespace lazyfuse::ir {

// A primitive and its result's type, without its operands.
struct Operation {
  Op op = Op::input;
  DType dtype = float32;
  Shape shape{};
  Attributes attributes = None{};

  int64_t numel() const { return ir::numel(shape); }
  int64_t bytes() const { return numel() * element_size(dtype); }

  template <class T>
  const T& as() const {
    const T* fields = std::get_if<T>(&attributes);
    check(fields != nullptr, "an op is asked for attributes that it does not have");
    return *fields;
  }
  Op combine() const;  // Of any attributes that have that field.

  bool operator==(const Operation&) const = default;
};

using Id = int;  // A position in Graph::values.
using Ids = absl::InlinedVector<Id, 4>;
inline constexpr Id kNone = -1;

struct Value : Operation {
  Ids operands{};         // Each comes earlier in the graph.
  bool backward = false;  // Recorded by a derivative rule.
  bool dead = false;      // An input that nothing can read afterwards, so it may be overwritten.
  bool held = false;      // Before any pass: a user's tensor still points to this value.
  uint8_t piece = 0;  // Which piece of a recorded value it is, counted from 1; or 0 for a whole.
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

// Throws unless every value has the type that infer_type gives it.
void verify(const Graph& graph);

std::string type_text(const Operation& value);  // "float32[2, 3]"
// One value in the notation of .lf files, as in "%3 = reduce %2 op=add dims=[1] : float32[2, 1]".
// Without `scalars`, a scalar shows no value.
std::string to_string(const Graph& graph, Id id, const std::vector<Bits>& scalars = {});
std::string to_string(const Graph& graph);
std::string outputs_text(const Graph& graph);  // "return %3 %5\n"

}  // namespace lazyfuse::ir
