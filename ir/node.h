// The graph as it is recorded: shared nodes that tensors point to.
#pragma once

#include <absl/container/inlined_vector.h>

#include <memory>
#include <mutex>
#include <source_location>

#include "ir/op.h"
#include "lazyfuse/device.h"

namespace lazyfuse::ir {

// Memory that holds a computed value. The runtime derives its buffers from this.
struct Storage {
  virtual ~Storage() = default;
};

struct Node;
using NodeRef = std::shared_ptr<Node>;
using NodeRefs = absl::InlinedVector<NodeRef, 3>;

struct Node : Operation {
  Device device;
  Bits value = 0;              // Of an Op::scalar.
  std::source_location where;  // The user's line.
  bool backward = false;       // Recorded by a derivative rule.

  // Evaluation sets `storage` and drops `operands`, so graph_mutex() guards both.
  NodeRefs operands;
  std::shared_ptr<Storage> storage;

  ~Node();  // Iterative: a chain may be a million nodes long.
};

std::mutex& graph_mutex();

}  // namespace lazyfuse::ir
