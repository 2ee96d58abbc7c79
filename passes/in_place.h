// A scatter changes the buffer of its base, so that it costs its values and not its result.
#pragma once

#include "ir/plan.h"

namespace lazyfuse::passes {

// The value that holds the bytes of the first operand.
ir::Id base_of(const ir::Graph& graph, ir::Id update);

// Turns the assignments of small slices of large dead inputs into scatters.
void assign_in_place(ir::Plan& plan);

// Once the groups are formed: gives each scatter its base's buffer, or a copy if that is needed.
void reuse_bases(ir::Plan& plan);

}  // namespace lazyfuse::passes
