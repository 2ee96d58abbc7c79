// From recorded nodes to a listing, which outlives them, and back.
#pragma once

#include <absl/functional/function_ref.h>

#include <vector>

#include "frontend/eval/pending.h"
#include "ir/lf/lf.h"
#include "ir/record/node.h"
#include "lazyfuse/tensor.h"

namespace lazyfuse::inspect {

ir::Listing listing_of(const frontend::Pending& pending);

// What an evaluation of these tensors, which share a device, would compute.
ir::Listing listing_of(const std::vector<Tensor>& tensors);

// A node for each value. `input` gives the evaluated node of each Op::input.
std::vector<ir::NodeRef> record(const ir::Listing& listing, Device device,
                                absl::FunctionRef<ir::NodeRef(ir::Id)> input);

}  // namespace lazyfuse::inspect
