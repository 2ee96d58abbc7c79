// The host chooses the stacks of its threads and fibers, and some are small.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>

namespace lazyfuse::runtime {

// Runs `work` with at least so much free stack: on this thread if it has that, and else on a new
// one, which it waits for. What `work` throws comes back to the caller.
void with_stack(int64_t bytes, absl::FunctionRef<void()> work);

}  // namespace lazyfuse::runtime
