// The passes that turn a graph into a plan, in order.
#pragma once

#include <functional>

#include "ir/graph/graph.h"
#include "ir/plan/plan.h"
#include "ir/target.h"
#include "passes/cost_model.h"

namespace lazyfuse::passes {

// Is shown the graph after each pass that may change it.
using Observer = std::function<void(const char* pass, const ir::Plan& plan)>;

// Without `fuse`, every op that computes gets a kernel of its own.
ir::Plan make_plan(const ir::Graph& graph, const ir::Target& target, bool fuse = true,
                   const Observer& observer = {}, const CodeLimits& limits = {});

}  // namespace lazyfuse::passes
