// LAZYFUSE_LOG: a line for each unasked evaluation, and for each recording, plan and kernel that is
// made, with why no cache had it. The caches keep no history, so this keeps its own.
#pragma once

#include <chrono>
#include <source_location>

#include "frontend/inspect/explanation.h"

namespace lazyfuse::inspect {

using Instant = std::chrono::steady_clock::time_point;

void log_plan(int number, const Explanation& explanation, Device device, bool fuse, Instant start);
void log_flush(std::source_location where, int64_t tensors);
void log_recording(std::source_location where, const std::string& why);
void log_kernel(const ir::Kernel& kernel, Device device, Instant start);

}  // namespace lazyfuse::inspect
