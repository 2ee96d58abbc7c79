// The derivatives of loops.
#pragma once

#include "ir/record/loop.h"

namespace lazyfuse::passes {

// The results of a loop, which the traces of its operands follow.
ir::expr::Exprs run_loop(std::shared_ptr<const ir::Loop> loop, const ir::expr::Exprs& operands);

}  // namespace lazyfuse::passes
