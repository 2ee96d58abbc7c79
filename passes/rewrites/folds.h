// Prepares the adjoints of pads for fusion.
#pragma once

#include "ir/plan/plan.h"

namespace lazyfuse::passes {

// A fold adds an element's copies one after another. Where a wide replicated border makes very
// many, an ordinary reduction takes them instead.
void reduce_wide_borders(ir::Plan& plan);

// Turns a sum over a padded space into a sum of a fold, where the graph folds that space anyway.
// The sum then walks the unpadded space, and can share a kernel with the other fold.
void sum_beside_folds(ir::Plan& plan);

}  // namespace lazyfuse::passes
