#pragma once

#include "ir/graph.h"
#include "ir/target.h"
#include "runtime/backend.h"

namespace lazyfuse::frontend {

bool cublaslt_enabled();  // By LAZYFUSE_CUBLASLT.

// The device's target. Only a graph with a use for cuBLASLt has it loaded.
ir::Target planning_target(runtime::Backend& backend, const ir::Graph& graph);

}  // namespace lazyfuse::frontend
