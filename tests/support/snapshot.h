// What the oracle and the simulator need of some tensors.
#pragma once

#include "lazyfuse/tensor.h"
#include "tests/support/oracle.h"

namespace lazyfuse::testing {

// The pending graph of some tensors, with the data that it reads copied to the host.
struct Problem {
  ir::Graph graph;
  Feed feed;
};

Problem snapshot(const std::vector<Tensor>& tensors);

}  // namespace lazyfuse::testing
