// About how long a kernel takes: a launch, and the things that it then does, mostly at once.
#pragma once

#include <span>

#include "ir/plan/plan.h"
#include "ir/target.h"
#include "passes/work.h"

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

// Of a kernel without stages, given its work.
Estimate estimate(const ir::Plan& plan, const ir::Group& group, const Work& work,
                  const ir::Target& target);
// Of a stencil or a batch, given the work of each stage.
Estimate estimate(const ir::Plan& plan, const ir::Group& staged, std::span<const Work> works,
                  const ir::Target& target);

// A GPU is taken to be like the common card of its generation, and a CPU to be one core.
Estimate estimate(const ir::Plan& plan, const ir::Group& group, const ir::Target& target);

}  // namespace lazyfuse::passes
