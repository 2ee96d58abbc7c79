#include "passes/pipeline.h"

#include <numeric>

#include "passes/folds.h"
#include "passes/fusion.h"
#include "passes/in_place.h"
#include "passes/products.h"
#include "passes/roots.h"
#include "passes/scatters.h"
#include "passes/simplify.h"
#include "passes/split_lines.h"
#include "passes/split_reductions.h"

namespace lazyfuse::passes {

ir::Plan make_plan(const ir::Graph& graph, const ir::Target& target, bool fuse) {
  ir::Plan plan{graph, {}, std::vector<ir::Id>(graph.size())};
  std::iota(plan.renamed.begin(), plan.renamed.end(), 0);

  simplify(plan);
  reshape_products(plan, target);
  assign_in_place(plan);
  plan_scatters(plan, target);
  reduce_wide_borders(plan);
  if (fuse) sum_beside_folds(plan);
  split_reductions(plan, target);
  split_lines(plan, target);
  simplify(plan);
  share_reshaped_outputs(plan);
  plan.groups = form_groups(plan.graph, choose_roots(plan.graph, fuse), target, fuse);
  reuse_buffers(graph, plan);
  return plan;
}

}  // namespace lazyfuse::passes
