// Users scan from the end of a dim by flipping twice. A flipped scan is the opposite scan of the
// flipped operand, whose kernel stores it in order and takes the maps after it.
#pragma once

#include "ir/plan/plan.h"

namespace lazyfuse::passes {

void turn_flipped_scans(ir::Plan& plan);

}  // namespace lazyfuse::passes
