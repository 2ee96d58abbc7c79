// Lets nests skip the tiles that a mask empties.
#pragma once

#include "ir/plan/plan.h"

namespace lazyfuse::passes {

// A mask is a condition that can replace a square's elements with something else. Small kernels
// ahead of the nest find the tiles that it covers entirely, and whether their terms change nothing.
// So the results are exact, for any mask and any fill.
void skip_masked_tiles(ir::Plan& plan);

}  // namespace lazyfuse::passes
