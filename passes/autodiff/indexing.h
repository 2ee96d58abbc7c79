// The derivative rules of the primitives that index by values or assign.
#pragma once

#include "ir/record/tape.h"

namespace lazyfuse::passes {

ir::expr::Expr gather_cotangent(const ir::expr::Pullback& at);
ir::expr::Exprs scatter_cotangents(const ir::expr::Pullback& at);

}  // namespace lazyfuse::passes
