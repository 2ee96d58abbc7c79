#include "frontend/planning_target.h"

#include "frontend/kernel_cache.h"
#include "passes/library_products.h"

namespace lazyfuse::frontend {

ir::Target planning_target(runtime::Backend& backend, const ir::Graph& graph) {
  ir::Target target = target_of(backend);
  target.has_cublaslt =
      passes::has_large_product(graph) && cublaslt_enabled() && backend.load_cublaslt();
  return target;
}

}  // namespace lazyfuse::frontend
