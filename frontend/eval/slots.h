// Where a program keeps each buffer. The first slots are the inputs, by their numbers, and then a
// store_into's destination. The rest are blocks that a run allocates.
#pragma once

#include <cstdint>
#include <vector>

#include "codegen/launches.h"
#include "ir/plan/plan.h"

namespace lazyfuse::frontend {

struct Slots {
  int given = 0;  // How many come before the blocks.
  std::vector<int64_t> block_bytes;
  std::vector<int> of_value;    // For each value of the plan, or kNone if it is never in memory.
  std::vector<int> of_scratch;  // For each argument of Kind::scratch or Kind::zeros, in order.
};

// `plan` is that of `graph`. The slots of outputs and of held values are not used again.
Slots assign_slots(const ir::Graph& graph, const ir::Plan& plan, const codegen::Launches& lowered);

}  // namespace lazyfuse::frontend
