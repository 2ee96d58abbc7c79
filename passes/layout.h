// How the tensors that a value is computed from lie in memory. Only speed depends on it.
#pragma once

#include <vector>

#include "ir/graph/graph.h"

namespace lazyfuse::passes {

struct Layout {
  ir::Ints steps{};              // Along each dim. A broadcast has none, since the caches hold it.
  int64_t elements = 0;          // Of the largest of them.
  ir::Id transpose = ir::kNone;  // What to store so that they lie in order again.
  bool is_mixed = false;         // They lie in different orders. The steps are a transposed one's.
  bool has_overlaps = false;     // Their elements lie in several windows.

  // From the slowest dim to the fastest. Of two with one step, as windows have, that is the longer.
  ir::Permutation order(const Shape& shape) const;
  // Whether neighbours along the last dim lie far apart.
  bool is_strided(const Shape& shape) const;
  // Whether another dim had better be the last.
  bool is_out_of_order(const Shape& shape) const;
};

// For each value, as its own kernel sees it. For a reduction that is the layout of its terms.
std::vector<Layout> find_layouts(const ir::Graph& graph, const std::vector<bool>& is_stored);

}  // namespace lazyfuse::passes
