// Values that a block keeps for a while take turns in its arrays.
#pragma once

#include <span>
#include <vector>

#include "lazyfuse/dtype.h"

namespace lazyfuse::ir {

struct Lifetime {
  DType dtype;
  int start;
  int end;  // Another value may start at this step.
};

// A slot for each of the values, which are in the order of their starts. Slots count from 0, and
// each holds one dtype.
std::vector<int> share_slots(std::span<const Lifetime> lifetimes);

}  // namespace lazyfuse::ir
