// Runs GPU kernel IR without a GPU, and throws KernelFault at whatever a GPU leaves undefined: an
// access out of bounds or misaligned, a read of undefined memory, a race, a divergent barrier or
// shuffle, an output written twice or not at all, or a counter that is not reset.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "ir/kernel/kernel.h"
#include "ir/plan/plan.h"
#include "ir/target.h"
#include "tests/support/checked_memory.h"
#include "tests/support/oracle.h"

namespace lazyfuse::testing {

inline constexpr ir::Target kSimulatedGpu =
    std::ranges::find(ir::kNamedGpus, "sm_90", &ir::NamedGpu::name)->target;

// The bytes of values, by the numbers that Argument::Kind::buffer gives them.
using Buffers = std::map<ir::Id, std::string>;

// For outputs of a launch, the inputs that they are stored over.
using Overlays = std::map<ir::Id, ir::Id>;

// Blocks run in a shuffled order. The buffers that the launch writes must have their sizes.
void simulate(const ir::Launch& launch, Buffers& buffers, const std::vector<Bits>& scalars = {},
              const Overlays& overlays = {});

// Plans, verifies, lowers and simulates a graph. Gives the bytes of each output.
std::vector<std::string> simulate(const ir::Graph& graph, const Feed& feed, bool fuse = true,
                                  const ir::Target& target = kSimulatedGpu);

}  // namespace lazyfuse::testing
