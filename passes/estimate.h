// About how long a kernel takes: a launch, and the slowest of the things that it does at once.
#pragma once

#include <span>

#include "ir/plan/plan.h"
#include "ir/target.h"

namespace lazyfuse::passes {

struct Estimate {
  double launch = 0;  // All are seconds.
  double memory = 0;
  double arithmetic = 0;
  double atomics = 0;

  double seconds() const;
  const char* bound() const;        // The name of the largest.
  void add(const Estimate& other);  // Of another group in the same launch.
};

// What a map does for each element, in the units of ir::OpInfo.
struct Work {
  double ops = 0;
  double taps = 0;  // Its further reads of a tensor that it reads anyway.
};
Work work_of_map(const ir::Graph& graph, const ir::Group& map, const ir::Target& target);

// In all, given that of each stage.
double work_of_stencil(const ir::Group& stencil, std::span<const Work> works);
Estimate estimate(const ir::Plan& plan, const ir::Group& stencil, std::span<const Work> works,
                  const ir::Target& target);

// A GPU is taken to be like the common card of its generation, and a CPU to be one core.
Estimate estimate(const ir::Plan& plan, const ir::Group& group, const ir::Target& target);

}  // namespace lazyfuse::passes
