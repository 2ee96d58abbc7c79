// Turns a GPU's sorts of long lines into passes over one digit each, from the lowest up.
#pragma once

#include "ir/plan/plan.h"
#include "ir/target.h"

namespace lazyfuse::passes {

void sort_by_digits(ir::Plan& plan, const ir::Target& target);

}  // namespace lazyfuse::passes
