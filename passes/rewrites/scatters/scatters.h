// Chooses how each scatter that combines is computed, so that no bit depends on timing.
#pragma once

#include "ir/plan/plan.h"
#include "ir/target.h"

namespace lazyfuse::passes {

// Integers that crowd into few bins go through scatter_parts. On a GPU, floats become integers
// that atomics can combine in any order, or else are sorted by position.
void plan_scatters(ir::Plan& plan, const ir::Target& target);

}  // namespace lazyfuse::passes
