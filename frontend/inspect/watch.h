// What LAZYFUSE_DUMP, LAZYFUSE_LOG and LAZYFUSE_PROFILE ask for. All of it starts from a plan that
// is new, so an evaluation that finds its plan does not come here.
#pragma once

#include <chrono>
#include <optional>

#include "frontend/inspect/explanation.h"
#include "frontend/inspect/profile.h"

namespace lazyfuse::inspect {

// Lives while a plan is made and compiled.
class Watch {
 public:
  Watch(ir::Listing listing, Device device, bool fuse);

  frontend::LoweredPlan plan(const ir::Target& target);  // As plan_and_lower, but takes note.

  // Where the times of a launch go, if there is a profile.
  std::optional<Timing> timing(size_t launch) const;

  void finish() const;

 private:
  ir::Listing listing_;
  Device device_;
  bool fuse_;
  int number_;
  std::optional<Explanation> explanation_;
  std::chrono::steady_clock::time_point start_;
};

// Gives a graph with loops a folder of the dump, unless one that differs only in scalars has one.
void dump_loops_once(const ir::Listing& listing);

}  // namespace lazyfuse::inspect
