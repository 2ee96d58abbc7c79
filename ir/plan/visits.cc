#include "ir/plan/visits.h"

#include <algorithm>

namespace lazyfuse::ir {

bool walks_domain(const Graph& graph, const Group& group, const Root& root) {
  if (!is_reduction(graph[root.id].op)) return root.level == Level::element;
  return numel(domain_of(graph, root.id)) == group.elements;
}

Footprint trace_visit(IndexAlgebra& algebra, const Graph& graph, const Group& group,
                      const Place& place, const Shape& shape) {
  Footprint footprint(algebra, graph);
  const auto is_stored = [&](Id id) { return std::ranges::binary_search(group.reads, id); };
  for (const Root& root : group.roots) {
    if (!walks_domain(graph, group, root)) continue;
    const Place own = algebra.reshape(place, shape, domain_of(graph, root.id));
    if (walks_operands(graph[root.id].op)) {
      footprint.trace_root(root.id, own, is_stored);
    } else {
      footprint.trace(root.id, own, is_stored);
    }
  }
  return footprint;
}

Shape common_extents(const Group& stencil) {
  Shape extents = stencil.stages[0].shape;
  for (const Stage& stage : stencil.stages) {
    for (int dim = 0; dim < rank(extents); ++dim) {
      extents[dim] = std::max(extents[dim], stage.shape[dim]);
    }
  }
  return extents;
}

Shape count_tiles(const Group& stencil) {
  Shape counts = common_extents(stencil);
  for (int dim = 0; dim < rank(counts); ++dim) {
    counts[dim] = ceil_div(counts[dim], stencil.cuts[dim].tile);
  }
  return counts;
}

std::vector<Slot> slots_of(const Graph& graph, const Group& stencil) {
  std::vector<Slot> slots;
  for (const Stage& stage : stencil.stages) {
    for (const auto [id, slot] : stage.kept) {
      slots.resize(std::max<size_t>(slots.size(), slot + 1));
      slots[slot] = {graph[id].dtype,
                     std::max(slots[slot].size, numel(stage.region(stencil.cuts)))};
    }
  }
  return slots;
}

}  // namespace lazyfuse::ir
