#pragma once

#include "ir/record/node.h"

namespace lazyfuse::frontend {

// Throws DeviceError, with the op's line, if a CUDA graph could not repeat the work under the node.
void require_capturable(const ir::NodeRef& node);

}  // namespace lazyfuse::frontend
