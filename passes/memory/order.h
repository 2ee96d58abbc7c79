// An order of kernels that keeps memory low.
#pragma once

#include <vector>

#include "ir/graph/graph.h"

namespace lazyfuse::passes {

struct KernelBuffers {
  std::vector<ir::Id> reads;
  std::vector<ir::Id> writes;
};

// The kernels come in an order that they can run in, and keep it, except that one which frees more
// than it stores runs as soon as it can. Returns their positions.
std::vector<int> order_to_free_memory(const ir::Graph& graph,
                                      const std::vector<KernelBuffers>& kernels);

}  // namespace lazyfuse::passes
