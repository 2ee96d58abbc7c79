// Where recorded nodes meet the compiler and the devices.
#pragma once

#include <span>

#include "ir/record/node.h"

namespace lazyfuse::frontend {

// Gives each node its storage, with one plan for each device. It does not wait for a GPU.
// Blobs stay as they are. An Op::store_into comes alone, and with its destination.
void evaluate(std::span<const ir::NodeRef> nodes);
void evaluate(const ir::NodeRef& store, const std::shared_ptr<ir::Storage>& destination);

// To be called with each node that a public op returns: evaluates it once the pending graph
// under it has grown too large.
void flush_if_large(const ir::NodeRef& node);

// If the node is evaluated, throws the IndexError that a read of it would.
void require_good_indices(const ir::NodeRef& node);

}  // namespace lazyfuse::frontend
