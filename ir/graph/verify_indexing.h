// The part of verify(Graph) that knows the ops that index by values.
#pragma once

#include "ir/graph/graph.h"

namespace lazyfuse::ir {

constexpr bool is_indexing(Op op) {
  return (op >= Op::check_index && op <= Op::reduce_range) || is_scatter(op);
}

bool indexing_is_valid(const Graph& graph, const Value& value);

}  // namespace lazyfuse::ir
