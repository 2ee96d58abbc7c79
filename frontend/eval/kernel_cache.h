// Kernels that have been compiled and loaded. They hold no sizes, so there are few, and they stay.
#pragma once

#include <span>
#include <vector>

#include "ir/kernel/kernel.h"
#include "runtime/backend.h"

namespace lazyfuse::frontend {

// The function of each launch. It takes the missing ones from the disk cache or compiles them, in
// parallel, and waits for another thread only if that is busy with one of these.
std::vector<runtime::Function> load_kernels(std::span<const ir::Launch> launches,
                                            runtime::Backend& backend);

}  // namespace lazyfuse::frontend
