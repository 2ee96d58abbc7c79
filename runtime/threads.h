// The CPU's threads: a oneTBB arena of our own, which leaves the host's settings alone.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>

namespace lazyfuse::runtime {

int thread_count();
void set_thread_count(int count);  // No more are used than the process has cores.

// Calls `body` on ranges [first, last) that together cover [0, count) once, and waits.
void parallel_for(int64_t count, absl::FunctionRef<void(int64_t first, int64_t last)> body);

}  // namespace lazyfuse::runtime
