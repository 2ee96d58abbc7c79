// Lets nests skip the tiles that a mask empties.
#pragma once

#include "ir/plan/plan.h"

namespace lazyfuse::passes {

// Small kernels ahead of a nest find the tiles that a mask covers entirely, and whether their terms
// change nothing. So the results are exact, for any mask and any fill.
void skip_masked_tiles(ir::Plan& plan);

}  // namespace lazyfuse::passes
