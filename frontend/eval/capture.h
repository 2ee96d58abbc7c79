// The one way from tensors to their graph. It is not installed; tests use it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/graph/graph.h"
#include "ir/record/node.h"

namespace lazyfuse {
class Tensor;
}

namespace lazyfuse::frontend {

// What an evaluation of some tensors on one device would compute, and from what.
struct Capture {
  ir::Graph graph;                                   // One output for each tensor, in order.
  std::vector<std::shared_ptr<ir::Storage>> inputs;  // By the number of each Op::input.
  std::vector<ir::Bits> scalars;                     // By the number of each Op::scalar.
};

Capture capture(const std::vector<Tensor>& tensors);

// Waits for the value in `storage`, and copies its first `bytes` bytes to the host.
std::string download(const ir::Storage& storage, int64_t bytes);

}  // namespace lazyfuse::frontend
