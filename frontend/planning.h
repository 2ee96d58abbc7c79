// From a graph to launches that a device can take.
#pragma once

#include <absl/functional/function_ref.h>

#include "codegen/launches.h"
#include "ir/graph/graph.h"
#include "ir/target.h"
#include "passes/pipeline.h"
#include "runtime/backend.h"

namespace lazyfuse::frontend {

ir::Target target_of(const runtime::Backend& backend);
// The same with cuBLASLt, which only a graph with a use for it has loaded.
ir::Target planning_target(runtime::Backend& backend, const ir::Graph& graph);

// Runs a part of the compiler, whatever stack and float mode the caller's thread has.
void run_compiler(absl::FunctionRef<void()> work);

// passes::make_plan, with what goes in and what comes out verified.
ir::Plan verified_plan(const ir::Graph& graph, const ir::Target& target, bool fuse,
                       const passes::Observer& observer = {},
                       const passes::CodeLimits& limits = {});

struct LoweredPlan {
  ir::Plan plan;
  codegen::Launches lowered;
};

// Only a lowered kernel shows how many parameters it needs. While one has more than the driver
// takes, this plans again with smaller kernels.
LoweredPlan plan_and_lower(const ir::Graph& graph, const ir::Target& target, bool fuse,
                           const passes::Observer& observer = {});

}  // namespace lazyfuse::frontend
