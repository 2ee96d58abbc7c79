// Joins maps that read each other's results at neighbouring places into stencils, which keep those
// results on the chip, tile by tile. Tiles overlap, so this is done where the estimate says that it
// pays.
#pragma once

#include "ir/plan/plan.h"
#include "ir/target.h"
#include "passes/cost_model.h"

namespace lazyfuse::passes {

void form_stencils(ir::Plan& plan, const ir::Target& target, const CodeLimits& limits);

}  // namespace lazyfuse::passes
