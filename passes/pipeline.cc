#include "passes/pipeline.h"

#include <numeric>

#include "passes/fusion/fusion.h"
#include "passes/fusion/roots.h"
#include "passes/fusion/stages.h"
#include "passes/memory/in_place.h"
#include "passes/rewrites/flipped_scans.h"
#include "passes/rewrites/folds.h"
#include "passes/rewrites/layouts.h"
#include "passes/rewrites/library_products.h"
#include "passes/rewrites/nests/masks.h"
#include "passes/rewrites/nests/nests.h"
#include "passes/rewrites/products.h"
#include "passes/rewrites/radix_sort.h"
#include "passes/rewrites/scatters/scatters.h"
#include "passes/rewrites/selection.h"
#include "passes/rewrites/simplify.h"
#include "passes/rewrites/split_lines.h"
#include "passes/rewrites/split_reductions.h"
#include "passes/rewrites/unroll/unroll.h"
#include "passes/rewrites/walking_order.h"

namespace lazyfuse::passes {

ir::Plan make_plan(const ir::Graph& graph, const ir::Target& target, bool fuse,
                   const Observer& observer, const CodeLimits& limits) {
  ir::Plan plan{graph, {}, std::vector<ir::Id>(graph.size())};
  std::iota(plan.renamed.begin(), plan.renamed.end(), 0);
  const auto run = [&](const char* name, auto pass, const auto&... arguments) {
    pass(plan, arguments...);
    if (observer) observer(name, plan);
  };

  run("simplify", simplify);
  run("turn_flipped_scans", turn_flipped_scans);
  run("transpose_products", transpose_products);
  run("narrow_factors", narrow_factors, target);
  if (fuse) run("form_nests", form_nests, target, limits);
  if (fuse) run("skip_masked_tiles", skip_masked_tiles, target);
  if (target.library != nullptr) run("choose_library_products", choose_library_products, target);
  run("reshape_products", reshape_products, target);
  if (fuse) run("reduce_in_order", reduce_in_order, target);
  run("assign_in_place", assign_in_place);
  run("plan_scatters", plan_scatters, target);
  run("reduce_wide_borders", reduce_wide_borders);
  if (fuse) run("sum_beside_folds", sum_beside_folds);
  if (fuse) run("select_by_minima", select_by_minima, target);
  if (fuse) run("unroll_short_axes", unroll_short_axes, target);
  run("split_reductions", split_reductions, target);
  if (target.is_gpu()) run("sort_by_digits", sort_by_digits, target);
  run("split_lines", split_lines, target);
  run("simplify", simplify);
  if (fuse) run("lay_out_factors", lay_out_factors, target);
  run("share_reshaped_outputs", share_reshaped_outputs);
  plan.groups =
      form_groups(plan.graph, choose_roots(plan.graph, target, fuse, limits), target, fuse, limits);
  if (fuse) form_stages(plan, target, limits);
  reuse_buffers(graph, plan);
  return plan;
}

}  // namespace lazyfuse::passes
