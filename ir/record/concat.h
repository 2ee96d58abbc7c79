// Concatenation of any number of parts, as a tree of the primitive.
#pragma once

#include <vector>

#include "ir/record/expr.h"

namespace lazyfuse::ir::expr {

// The parts have one dtype, and each has a position along `dim`. `recorded` is told of each node of
// the tree, and may evaluate it.
Expr concat(std::vector<Expr> parts, int dim, void (*recorded)(const NodeRef&));

}  // namespace lazyfuse::ir::expr
