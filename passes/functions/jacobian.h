// A Jacobian is a batch of derivatives, one for each element of the argument or of the result.
#pragma once

#include "ir/record/scope.h"

namespace lazyfuse::passes {

// Of a function's only result by its first argument, with a row for each element of the result. It
// has that argument's dtype.
ir::expr::Expr jacobian(const ir::expr::Function& function, ir::expr::Exprs arguments);

}  // namespace lazyfuse::passes
