// Chooses the roots: the values that are computed once. Any other value is computed again by each
// root that needs it.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph/graph.h"
#include "passes/cost_model.h"

namespace lazyfuse::passes {

struct Roots {
  std::vector<bool> is_root;
  std::vector<int64_t> work;     // For each value, to compute it from inputs and other roots.
  std::vector<int64_t> guards;   // Likewise.
  std::vector<bool> has_ranges;  // Whether that runs the loop of an Op::reduce_range.
};

Roots choose_roots(const ir::Graph& graph, const ir::Target& target, bool fuse,
                   const CodeLimits& limits = {});

}  // namespace lazyfuse::passes
