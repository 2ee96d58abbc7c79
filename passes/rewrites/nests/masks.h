// Lets nests skip the tiles that a mask empties.
#pragma once

#include "ir/plan/plan.h"
#include "ir/target.h"

namespace lazyfuse::passes {

// Small kernels ahead of a nest find the tiles that a mask covers entirely, and whether their terms
// change nothing. So the results are exact, for any mask and any fill. On a GPU they also find the
// tiles that it leaves alone, where the nest then does not look at it.
void skip_masked_tiles(ir::Plan& plan, const ir::Target& target);

}  // namespace lazyfuse::passes
