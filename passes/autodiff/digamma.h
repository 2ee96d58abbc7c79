// The derivative of lgamma. It is a formula, so it has derivatives of its own.
#pragma once

#include "ir/record/expr.h"

namespace lazyfuse::passes {

ir::expr::Expr digamma(const ir::expr::Expr& x);  // Of float32 or float64.

}  // namespace lazyfuse::passes
