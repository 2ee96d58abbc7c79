// Records the ops that index by values. Like expr.h, it checks no arguments.
#pragma once

#include "ir/expr.h"

namespace lazyfuse::ir::expr {

// Positions are int32 or int64, and lie in [0, extent) or are -1 for "nowhere". They have the rank
// of `x`, and along every other dim at most its extent.
Expr gather(const Expr& x, int dim, const Expr& positions);

}  // namespace lazyfuse::ir::expr
