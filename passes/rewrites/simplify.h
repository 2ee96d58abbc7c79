// Merges equal values, and removes empty ones and ops that do nothing, such as a division by 1. It
// changes no bit of any number, so it knows no other algebra.
#pragma once

#include "ir/plan/plan.h"

namespace lazyfuse::passes {

void simplify(ir::Plan& plan);

// Buffers are dense, so an output that reshapes a value can be that value's buffer.
void share_reshaped_outputs(ir::Plan& plan);

}  // namespace lazyfuse::passes
