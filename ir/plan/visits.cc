#include "ir/plan/visits.h"

#include <absl/container/btree_set.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <utility>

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

std::vector<Atom> atoms_of(const Index& variable, const Footprint& footprint,
                           const IndexAlgebra& algebra) {
  std::vector<Index> work = footprint.other_indices();
  for (const Footprint::Read& read : footprint.reads()) work.push_back(read.at);
  absl::flat_hash_set<int> seen;
  std::vector<Atom> found;
  while (!work.empty()) {
    const Index index = std::move(work.back());
    work.pop_back();
    for (const Term& term : index.terms) {
      if (!seen.insert(term.atom).second) continue;
      const Atom& atom = algebra.atom(term.atom);
      const Index::Terms& terms = atom.argument.terms;
      if (terms.size() == 1 && terms[0].atom == variable.terms[0].atom) found.push_back(atom);
      work.push_back(atom.argument);
    }
  }
  return found;
}

Shape merged_dims(const Graph& graph, const Group& group) {
  IndexAlgebra algebra;
  const Index position = algebra.variable({0, group.elements - 1});
  const Footprint footprint = trace_visit(algebra, graph, group, {position}, {group.elements});
  absl::btree_set<int64_t, std::greater<>> strides{1};
  for (const Atom& atom : atoms_of(position, footprint, algebra)) {
    if (atom.kind == Atom::Kind::quotient && atom.argument == position)
      strides.insert(atom.constant);
  }
  Shape dims;
  int64_t outer_stride = group.elements;
  for (const int64_t stride : strides) {
    if (outer_stride % stride == 0) dims.push_back(std::exchange(outer_stride, stride) / stride);
  }
  return dims;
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

std::vector<Slot> slots_of(const Graph& graph, const Group& staged) {
  std::vector<Slot> slots;
  for (const Stage& stage : staged.stages) {
    for (const auto [id, slot] : stage.kept) {
      slots.resize(std::max<size_t>(slots.size(), slot + 1));
      int64_t size = numel(stage.region(staged.cuts));
      if (staged.kernel_shape == KernelShape::batch) size *= graph[id].numel() / stage.shape[0];
      slots[slot] = {graph[id].dtype, std::max(slots[slot].size, size)};
    }
  }
  return slots;
}

}  // namespace lazyfuse::ir
