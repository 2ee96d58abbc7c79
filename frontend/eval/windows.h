// A graph that reads an input only through slices does the same wherever those lie. So the program
// of one such graph serves another, if it is given addresses that are shifted by the difference.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph/key.h"
#include "ir/plan/plan.h"

namespace lazyfuse::frontend {

struct Anchored {
  // The graph, with the slices of each input counted from its anchor. It is no graph's own key.
  ir::GraphKey key;
  std::vector<int64_t> anchors;  // In bytes, by the number of each input. They are aligned.
};

// Nothing if the graph slices no input.
std::optional<Anchored> anchor_windows(ir::Graph graph);

// False if it stores a view of an input that is only a step toward another, and so lies elsewhere.
bool reads_only_windows(const ir::Plan& plan);

}  // namespace lazyfuse::frontend
