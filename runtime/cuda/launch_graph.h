// lazyfuse's own CUDA graphs. Those that the user captures are in captures.h.
#pragma once

#include <memory>

#include "runtime/backend.h"
#include "runtime/cuda/context.h"

namespace lazyfuse::runtime {

std::unique_ptr<LaunchGraph> new_cuda_graph(Context& gpu, Streams& streams);

}  // namespace lazyfuse::runtime
