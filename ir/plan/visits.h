// What a kernel does at one place of its domain, and the tiles in which a stencil walks that.
#pragma once

#include <vector>

#include "ir/index/access.h"
#include "ir/plan/plan.h"

namespace lazyfuse::ir {

// As opposed to the results of a reduction, or one number.
bool walks_domain(const Graph& graph, const Group& group, const Root& root);

// Of the roots that walk the domain, which is seen in `shape`.
Footprint trace_visit(IndexAlgebra& algebra, const Graph& graph, const Group& group,
                      const Place& place, const Shape& shape);

// The atoms that a kernel would compute from `variable` alone.
std::vector<Atom> atoms_of(const Index& variable, const Footprint& footprint,
                           const IndexAlgebra& algebra);

// The domain with as few dims as its accesses need: dims that all of them treat as one are merged.
Shape merged_dims(const Graph& graph, const Group& group);

// So many blocks of a stencil share a multiprocessor, so that one loads while another computes.
inline constexpr int kResidentStencils = 3;

// The least shape that holds each stage's. Tiles cover it.
Shape common_extents(const Group& stencil);
Shape count_tiles(const Group& stencil);

// An array in which a block keeps regions.
struct Slot {
  DType dtype = float32;
  int64_t size = 0;
};
std::vector<Slot> slots_of(const Graph& graph, const Group& staged);

}  // namespace lazyfuse::ir
