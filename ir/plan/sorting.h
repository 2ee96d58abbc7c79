// What one block can sort. The planner cuts lines into runs by it, and the sort kernel relies on
// it.
#pragma once

#include "ir/graph/attributes.h"
#include "ir/target.h"

namespace lazyfuse::ir {

inline constexpr int kSieveGroups = 256;
inline constexpr int kWidestSieveVector = 8;

// Whether a kernel first sifts each run, by dealing its keys into kSieveGroups groups. The smallest
// keys all lie in the `kept` groups whose minima are least.
bool is_sifted(const Runs& runs);
int64_t sort_slots(const Runs& runs);  // The most keys of one run that a block may have to sort.
int64_t most_sort_slots(const Target& target);

}  // namespace lazyfuse::ir
