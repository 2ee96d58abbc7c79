// Removes from a kernel what has no effect, so that it cannot make two kernels differ.
#pragma once

#include <vector>

#include "ir/kernel/kernel.h"

namespace lazyfuse::codegen {

// The old numbers of what is left, in its new order.
struct Survivors {
  std::vector<size_t> arrays;
  std::vector<size_t> parameters;
};

Survivors prune(ir::Kernel& kernel);

}  // namespace lazyfuse::codegen
