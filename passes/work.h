// What a kernel does, counted in the instructions of ir::OpInfo. The weights are fitted to the
// H100's times for the benchmark's kernels.
#pragma once

#include <span>

#include "ir/plan/plan.h"
#include "ir/target.h"

namespace lazyfuse::passes {

// Each is for one element of the domain.
struct Work {
  double ops = 0;
  double reads = 0;
  double indexing = 0;  // The instructions that find the places of those.
  // These pass through the caches, beside what comes from memory once.
  double gathered_bytes = 0;
  double strided_bytes = 0;  // That lie beside what it reads.
  double tap_bytes = 0;      // That another element reads too.
};

// Of a kernel without stages, but for its products.
Work work_of(const ir::Graph& graph, const ir::Group& group, const ir::Target& target);

// The instructions in all, given the work of each stage.
double work_of_stencil(const ir::Group& stencil, std::span<const Work> works);
double work_of_batch(const ir::Graph& graph, const ir::Group& batch, std::span<const Work> works,
                     const ir::Target& target);

}  // namespace lazyfuse::passes
