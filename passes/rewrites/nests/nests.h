// Finds the products that need never be stored. See ir/plan/nest.h.
#pragma once

#include "ir/plan/plan.h"
#include "passes/cost_model.h"

namespace lazyfuse::passes {

// Each reduction or product that reads a square becomes an Op::nest, with its own copy of the maps
// in between. If anything else reads the square or a map of it, they all stay as they are.
void form_nests(ir::Plan& plan, const ir::Target& target, const CodeLimits& limits);

}  // namespace lazyfuse::passes
