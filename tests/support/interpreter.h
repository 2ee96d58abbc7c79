// Runs the instructions of one GPU kernel, on memory that checks each access.
#pragma once

#include <vector>

#include "ir/kernel/kernel.h"
#include "tests/support/copy_engine.h"

namespace lazyfuse::testing {

// Blocks run in a shuffled order.
void interpret(const ir::Kernel& kernel, int64_t blocks, std::vector<Bits> parameters,
               CopyEngine& engine, CheckedMemory& memory);

}  // namespace lazyfuse::testing
