// The tile of a stencil or a batch, and the region of each stage that follows from it.
#pragma once

#include <span>
#include <vector>

#include "ir/plan/plan.h"
#include "ir/target.h"
#include "passes/fusion/taps.h"
#include "passes/work.h"

namespace lazyfuse::passes {

// Fills in the cuts and the reach of each stage, so that the stencil does the least work. The taps
// are each stage's, of the values that earlier ones keep. Gives false if no tile fits.
bool choose_tile(const ir::Graph& graph, ir::Group& stencil, std::span<const std::vector<Tap>> taps,
                 std::span<const Work> works, const ir::Target& target);

// The same for a batch.
bool choose_items_in_tile(const ir::Graph& graph, ir::Group& batch, const ir::Target& target);

}  // namespace lazyfuse::passes
