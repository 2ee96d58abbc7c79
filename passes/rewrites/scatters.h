// Chooses how each scatter that combines is computed, so that no bit depends on timing.
#pragma once

#include "ir/plan/plan.h"
#include "ir/target.h"

namespace lazyfuse::passes {

// Integers that crowd into few bins go through scatter_parts. On a GPU, what atomics cannot combine
// in any order is sorted by position, and each bin reduces its range.
void plan_scatters(ir::Plan& plan, const ir::Target& target);

}  // namespace lazyfuse::passes
