// What LAZYFUSE_DUMP, LAZYFUSE_LOG and LAZYFUSE_PROFILE ask for. All of it starts from a plan that
// is new, so an evaluation that finds its plan does not come here.
#pragma once

#include <chrono>
#include <optional>

#include "frontend/eval/pending.h"
#include "frontend/inspect/explanation.h"
#include "frontend/inspect/profile.h"

namespace lazyfuse::inspect {

// Lives while a plan is made and compiled.
class Watch {
 public:
  // Without `pending`, it does nothing.
  Watch(const frontend::Pending* pending, Device device, const ir::Target& target, bool fuse);

  // Where the times of a launch go, if there is a profile.
  std::optional<Timing> timing(size_t launch) const;

  void finish() const;

 private:
  Device device_;
  bool fuse_;
  int number_ = 0;
  std::optional<Explanation> explanation_;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace lazyfuse::inspect
