// Where recorded nodes meet the compiler and the devices.
#pragma once

#include <span>

#include "ir/record/node.h"

namespace lazyfuse::frontend {

// Gives each node its storage, with one plan for each device. It does not wait for a GPU.
// Blobs stay as they are. An Op::store_into comes alone, and with its destination. While a function
// is being recorded, it only takes note.
void evaluate(std::span<const ir::NodeRef> nodes);
void evaluate(const ir::NodeRef& store, const std::shared_ptr<ir::Storage>& destination);

// Throws ArgumentError if this thread is recording a function, which then "cannot `what`".
void refuse_in_function(const char* what, std::source_location where);
inline void require_readable(const ir::Node& node) {
  refuse_in_function("read the value of a tensor", node.where);
}

[[noreturn]] void refuse_lost();  // For a node with ir::Claim::lost.

// If the node is evaluated, throws the IndexError that a read of it would.
void require_good_indices(const ir::NodeRef& node);

}  // namespace lazyfuse::frontend
