#include "passes/fusion/transposes.h"

#include "ir/index/access.h"
#include "passes/cost_model.h"
#include "passes/layout.h"
#include "passes/rewrite.h"

namespace lazyfuse::passes {

using ir::Id;

bool store_transposes(const ir::Graph& graph, const ir::Target& target,
                      std::vector<bool>& is_root) {
  if (!contains(graph, ir::Op::permute)) return false;
  const std::vector<Layout> layouts = find_layouts(graph, is_root);
  bool has_added = false;
  for (Id id = 0; id < graph.size(); ++id) {
    const Layout& layout = layouts[id];
    if (!is_root[id] || layout.transpose == ir::kNone) continue;
    const Shape& domain = ir::domain_of(graph, id);
    const bool has_rows = ir::is_reduction(graph[id].op) && graph[id].numel() > 1;
    // A slice may need only a little of it.
    if ((has_rows || layout.has_overlaps) && layout.is_strided(domain) &&
        outgrows_chip(graph[layout.transpose].numel(), target) &&
        2 * ir::numel(domain) > graph[layout.transpose].numel()) {
      is_root[layout.transpose] = has_added = true;
    }
  }
  return has_added;
}

}  // namespace lazyfuse::passes
