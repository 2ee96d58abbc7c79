// The tile of a stencil, and what follows from it: the region of each stage, and where that is
// kept.
#pragma once

#include <span>
#include <vector>

#include "ir/plan/plan.h"
#include "ir/target.h"
#include "passes/estimate.h"
#include "passes/fusion/taps.h"

namespace lazyfuse::passes {

// Fills in the cuts, and the reach and the slots of each stage, so that the stencil does the least
// work. The taps are each stage's, of the values that earlier ones keep. Gives false if no tile
// fits.
bool choose_tile(const ir::Graph& graph, ir::Group& stencil, std::span<const std::vector<Tap>> taps,
                 std::span<const Work> works, const ir::Target& target);

}  // namespace lazyfuse::passes
