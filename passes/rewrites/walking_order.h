// A reduction of a transposed view, or of windows, would take its terms from far apart in memory.
#pragma once

#include "ir/plan/plan.h"
#include "ir/target.h"

namespace lazyfuse::passes {

// Gives such a reduction the dims of its terms in the order of memory.
void reduce_in_order(ir::Plan& plan, const ir::Target& target);

}  // namespace lazyfuse::passes
