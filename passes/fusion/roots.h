// Chooses the roots: the values that are computed once. Any other value is computed again by each
// root that needs it.
#pragma once

#include <vector>

#include "ir/graph/graph.h"
#include "passes/cost_model.h"
#include "passes/fusion/cone.h"

namespace lazyfuse::passes {

struct Roots {
  std::vector<bool> is_root;
  std::vector<Cone> cones;       // For each value.
  std::vector<bool> has_ranges;  // Whether its cone runs the loop of an Op::reduce_range.
};

Roots choose_roots(const ir::Graph& graph, const ir::Target& target, bool fuse,
                   const CodeLimits& limits = {});

}  // namespace lazyfuse::passes
