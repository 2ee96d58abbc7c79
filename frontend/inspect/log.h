// LAZYFUSE_LOG: a line for each new plan and each compiled kernel, with why no cache had it. The
// caches keep no history, so this keeps its own.
#pragma once

#include <chrono>

#include "frontend/inspect/explanation.h"

namespace lazyfuse::inspect {

using Instant = std::chrono::steady_clock::time_point;

void log_plan(int number, const Explanation& explanation, Device device, bool fuse, Instant start);
void log_kernel(const ir::Kernel& kernel, Device device, Instant start);

}  // namespace lazyfuse::inspect
