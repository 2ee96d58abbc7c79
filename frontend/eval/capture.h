// The one way from recorded nodes to a graph, which outlives them, and the one way back.
#pragma once

#include <absl/functional/function_ref.h>

#include "frontend/eval/pending.h"
#include "ir/lf/lf.h"
#include "lazyfuse/tensor.h"

namespace lazyfuse::frontend {

ir::Listing listing_of(const Pending& pending);

// What an evaluation of some tensors would compute, and from what. They share a device, and are
// the graph's first outputs.
struct Capture : ir::Listing {
  Storages inputs;  // By the number of each Op::input.
};
Capture capture(const std::vector<Tensor>& tensors, Purpose purpose = Purpose::roots_only);

// A node for each value but a loop. `input` gives the node of each Op::input.
std::vector<ir::NodeRef> record(const ir::Listing& listing, Device device,
                                absl::FunctionRef<ir::NodeRef(ir::Id)> input);

// The node of a value that is no input, loop or result, given those of the values before it.
ir::NodeRef record_primitive(const ir::Listing& listing, ir::Id id,
                             const std::vector<ir::NodeRef>& nodes, Device device);

}  // namespace lazyfuse::frontend
