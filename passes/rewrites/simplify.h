// Merges equal values, and removes empty ones and ops that do nothing. It changes no bit of any
// result, so it knows no algebra.
#pragma once

#include "ir/plan/plan.h"

namespace lazyfuse::passes {

void simplify(ir::Plan& plan);

// Buffers are dense, so an output that reshapes a value can be that value's buffer.
void share_reshaped_outputs(ir::Plan& plan);

}  // namespace lazyfuse::passes
