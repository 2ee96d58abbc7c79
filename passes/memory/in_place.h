// Results that take over the buffers of dead values. A scatter changes its base, so that it costs
// its values and not its result, and a map stores over what it has just read.
#pragma once

#include <vector>

#include "ir/plan/plan.h"

namespace lazyfuse::passes {

// Whether changing only that slice repays a launch.
bool pays_in_place(const ir::Value& whole, const ir::Value& slice);

// Turns the assignments of small slices of large tensors into scatters, where the tensor is a
// dead input, or the assignments are many.
void assign_in_place(ir::Plan& plan);

// Whether a root of a map could be stored in the buffer of that read.
bool fits_over(const ir::Graph& graph, const ir::Root& root, ir::Id read);

// The values of the plan for `asked` that outlive it if they are stored: outputs and held ones.
std::vector<ir::Id> results_of(const ir::Graph& asked, const ir::Plan& plan);

// Once the groups are formed and ordered: sets Root::reuses and Root::copies.
void reuse_buffers(const ir::Graph& asked, ir::Plan& plan);

}  // namespace lazyfuse::passes
