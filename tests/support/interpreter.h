// Runs the instructions of one GPU kernel, on memory that checks each access.
#pragma once

#include <vector>

#include "ir/kernel/kernel.h"
#include "tests/support/checked_memory.h"

namespace lazyfuse::testing {

inline void require(bool holds, const char* fault) {
  if (!holds) throw KernelFault(fault);
}

// Blocks run in a shuffled order.
void interpret(const ir::Kernel& kernel, int64_t blocks, std::vector<Bits> parameters,
               CheckedMemory& memory);

}  // namespace lazyfuse::testing
