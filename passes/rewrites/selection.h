// Finds a few of the least keys of short lines by reductions, which fuse as a sort does not.
#pragma once

#include "ir/plan/plan.h"
#include "ir/target.h"

namespace lazyfuse::passes {

void select_by_minima(ir::Plan& plan, const ir::Target& target);

}  // namespace lazyfuse::passes
