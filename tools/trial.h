// Kernels trust a scatter's positions, and a while loop may never end. A file or its random inputs
// need not deserve that trust, so a graph is first tried out, with each loop written out.
#pragma once

#include <vector>

#include "ir/lf/lf.h"
#include "lazyfuse/tensor.h"

namespace lazyfuse::tools {

// Gives the outputs, or throws ArgumentError if the graph must not run on these inputs.
std::vector<Tensor> try_out(const ir::Listing& listing, const std::vector<Tensor>& inputs);

}  // namespace lazyfuse::tools
