// Makes maps that read each other's results the stages of one kernel, which keeps those results on
// the chip, tile by tile: a stencil or a batch, where the estimate says that it pays.
#pragma once

#include "ir/plan/plan.h"
#include "ir/target.h"
#include "passes/cost_model.h"

namespace lazyfuse::passes {

void form_stages(ir::Plan& plan, const ir::Target& target, const CodeLimits& limits);

}  // namespace lazyfuse::passes
