// A map that only transposes does so in tiles. A reduction or a stencil cannot, and would gather.
#pragma once

#include <vector>

#include "ir/graph/graph.h"
#include "ir/target.h"

namespace lazyfuse::passes {

// Adds the roots that leave each such transpose to a map of its own. Says whether there are any.
bool store_transposes(const ir::Graph& graph, const ir::Target& target, std::vector<bool>& is_root);

}  // namespace lazyfuse::passes
