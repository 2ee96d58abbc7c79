// Records a function's ops again, on arguments. The result is as if the function had been called:
// the traces that follow the arguments follow it, by the same rules.
#pragma once

#include "ir/record/scope.h"
#include "passes/functions/batching.h"

namespace lazyfuse::passes {

// An argument that no result needs may be nothing.
ir::expr::Exprs replay(const ir::expr::Function& function, const ir::expr::Exprs& arguments);

// The same for each item of a batch, with one op for all of them.
Batcheds replay(const ir::expr::Function& function, const Batcheds& arguments, int64_t items);

// Whether a replay here would use a tensor from outside the function that some trace follows.
bool captures_traced(const ir::expr::Function& function);

// The cotangents of the wanted arguments, and nothing for the others. `cotangents` has one for each
// result, which may be nothing.
ir::expr::Exprs replay_backward(const ir::expr::Function& function, ir::expr::Exprs arguments,
                                const std::vector<bool>& wanted, const ir::expr::Exprs& cotangents);

// The results, and the tangent of each that depends on an argument with one.
std::pair<ir::expr::Exprs, ir::expr::Exprs> replay_forward(const ir::expr::Function& function,
                                                           ir::expr::Exprs arguments,
                                                           const ir::expr::Exprs& tangents);

}  // namespace lazyfuse::passes
