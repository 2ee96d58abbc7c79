// Between the leaves of a tree and the nodes that transforms work on.
#pragma once

#include "frontend/call.h"
#include "lazyfuse/trees.h"

namespace lazyfuse::frontend {

inline ir::expr::Exprs nodes_of(const detail::Leaves& leaves) {
  ir::expr::Exprs nodes;
  for (const detail::Leaf& leaf : leaves) nodes.push_back(value_of(*leaf.tensor));
  return nodes;
}

inline void rebind(const detail::Leaves& leaves, ir::expr::Exprs nodes) {
  for (size_t i = 0; i < leaves.size(); ++i) *leaves[i].tensor = Call::finish(std::move(nodes[i]));
}

}  // namespace lazyfuse::frontend
