// Brings together kernels that do the same to different tensors, as an optimiser's do, so that they
// can share one launch: a combo. Kernels at one distance from the end of a plan never depend on
// each other.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph/graph.h"

namespace lazyfuse::passes {

// A number for each value, which tells how it is computed from memory but not at what size.
std::vector<uint64_t> fingerprints(const ir::Graph& graph, const std::vector<bool>& is_root);

struct KernelSketch {
  uint64_t fingerprint = 0;     // 0 if it must be launched alone.
  int64_t temporary_bytes = 0;  // That it reads or writes.
  std::vector<int> sources{};   // The earlier kernels that it reads.
};

// All kernels by their positions, in combos of one or many, in an order that they can run in.
std::vector<std::vector<int>> form_combos(const std::vector<KernelSketch>& kernels);

}  // namespace lazyfuse::passes
