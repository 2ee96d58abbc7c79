// Gathers roots into kernels. Each root starts as a kernel of its own, and pairs merge in the order
// of the bytes that this saves: a value's round trip through memory, or a second read of it.
#pragma once

#include <vector>

#include "ir/plan/plan.h"
#include "ir/target.h"
#include "passes/fusion/roots.h"

namespace lazyfuse::passes {

std::vector<ir::Group> form_groups(const ir::Graph& graph, const Roots& roots,
                                   const ir::Target& target, bool fuse, const CodeLimits& limits);

}  // namespace lazyfuse::passes
