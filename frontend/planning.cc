#include "frontend/planning.h"

#include <algorithm>

#include "codegen/compile.h"
#include "frontend/settings.h"
#include "ir/check.h"
#include "passes/rewrites/library_products.h"
#include "runtime/float_mode.h"
#include "runtime/stack.h"

namespace lazyfuse::frontend {

ir::Target target_of(const runtime::Backend& backend) {
  const std::optional<ir::Target> gpu = backend.gpu_target();
  return gpu ? *gpu : codegen::host_target();
}

ir::Target planning_target(runtime::Backend& backend, const ir::Graph& graph) {
  ir::Target target = target_of(backend);
  if (passes::has_large_product(graph) && cublaslt_enabled()) {
    run_compiler([&] { target.library = backend.load_cublaslt(); });
  }
  return target;
}

// Our passes recurse along a kernel's ops, and so do LLVM and the driver's compiler.
void run_compiler(absl::FunctionRef<void()> work) {
  constexpr int64_t kStackBytes = 4 << 20;
  const runtime::StandardFloatMode mode;  // A new thread inherits it.
  runtime::with_stack(kStackBytes, work);
}

ir::Plan verified_plan(const ir::Graph& graph, const ir::Target& target, bool fuse,
                       const passes::Observer& observer, const passes::CodeLimits& limits) {
  ir::Plan plan;
  run_compiler([&] {
    ir::verify(graph);
    plan = passes::make_plan(graph, target, fuse, observer, limits);
    ir::verify(plan);
  });
  return plan;
}

LoweredPlan plan_and_lower(const ir::Graph& graph, const ir::Target& target, bool fuse,
                           const passes::Observer& observer) {
  const auto fits = [&](const ir::Launch& launch) {
    return !target.is_gpu() || ir::parameter_bytes(launch.kernel) <= target.parameter_bytes;
  };
  LoweredPlan result;
  for (passes::CodeLimits limits;; limits = limits.halved()) {
    run_compiler([&] {
      result.plan = verified_plan(graph, target, fuse, observer, limits);
      result.lowered = codegen::lower_plan(result.plan, target);
    });
    if (std::ranges::all_of(result.lowered.launches, fits)) return result;
    ir::check(limits != limits.halved(), "the smallest kernels have too many parameters");
  }
}

}  // namespace lazyfuse::frontend
