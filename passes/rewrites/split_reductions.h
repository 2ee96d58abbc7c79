// Splits a reduction whose few results could not keep the device busy: many blocks each reduce a
// part, and a second reduction combines the parts in a fixed order.
#pragma once

#include "ir/plan/plan.h"
#include "ir/target.h"

namespace lazyfuse::passes {

void split_reductions(ir::Plan& plan, const ir::Target& target);

}  // namespace lazyfuse::passes
