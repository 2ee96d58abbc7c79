// The picture of a large plan. A kernel is a table with a row for each line of the user's program.
// Only kernels that run close together get an edge: those from a forward pass to its backward pass
// would hide all else, and take Graphviz minutes. The reader's table names them instead.
#pragma once

#include <string>

#include "frontend/inspect/explanation.h"

namespace lazyfuse::inspect {

std::string overview(const Explanation& explanation);

}  // namespace lazyfuse::inspect
