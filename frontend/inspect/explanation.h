// A plan with what a user wants to know of it. Every form of a report prints these same facts.
#pragma once

#include <string>
#include <vector>

#include "frontend/planning.h"
#include "ir/lf/lf.h"
#include "lazyfuse/device.h"
#include "lazyfuse/explain.h"
#include "passes/estimate.h"

namespace lazyfuse::inspect {

// What a report calls a kernel: one launch.
struct KernelFacts {
  std::string name;
  ir::Launch launch;
  ir::Group group;  // For a combo, the union of its groups.
  int combo = 1;    // How many groups share the launch.
  // One line to stand for it: that of its leader, or else of the last value that it stores.
  ir::SourceLine source{};
  int64_t bytes_read = 0;
  int64_t bytes_written = 0;
  int64_t unfused_bytes = 0;  // What its ops would move, each as a kernel of its own.
  int forward_ops = 0;        // Those that do work.
  int backward_ops = 0;
  passes::Estimate estimate{};
  std::string stage{};  // Where there are loops, when it runs: "each of the 50 steps of loop 1".

  int64_t bytes() const { return bytes_read + bytes_written; }
};

// A value that one kernel stores for later ones to read.
struct Boundary {
  ir::Id id = ir::kNone;
  ir::Reason reason = ir::Reason::requested;
  int writer = 0;          // The position of the kernel that stores it.
  int reader = 0;          // The position of the first kernel that reads it.
  ir::Id use = ir::kNone;  // The op that needs it there.
  // Of its reads, of its write unless it was asked for, and of what the reader reads again.
  int64_t bytes = 0;
};

}  // namespace lazyfuse::inspect

struct lazyfuse::detail::Explanation {
  Explanation(ir::Listing listing, const ir::Target& target, frontend::LoweredPlan made);
  Explanation(const ir::Listing& listing, const ir::Target& target, bool fuse);  // Plans it first.

  ir::Listing recorded;
  ir::Target target;
  ir::Plan plan;
  std::vector<ir::SourceLine> sources;  // By value of the plan's graph.
  std::vector<inspect::KernelFacts> kernels;
  std::vector<inspect::Boundary> boundaries;  // The costliest first.
};

namespace lazyfuse::inspect {

using detail::Explanation;

std::vector<std::string> target_names();           // "cpu", "sm_75" and so on.
ir::Target named_target(const std::string& name);  // Throws ArgumentError for another name.

}  // namespace lazyfuse::inspect
