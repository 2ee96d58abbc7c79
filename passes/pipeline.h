// The passes that turn a graph into a plan, in order.
#pragma once

#include "ir/graph.h"
#include "ir/plan.h"
#include "ir/target.h"

namespace lazyfuse::passes {

// Without `fuse`, every op that computes gets a kernel of its own.
ir::Plan make_plan(const ir::Graph& graph, const ir::Target& target, bool fuse = true);

}  // namespace lazyfuse::passes
