// From a whole plan to its launches.
#pragma once

#include <vector>

#include "ir/kernel/kernel.h"
#include "ir/plan/plan.h"
#include "ir/target.h"

namespace lazyfuse::codegen {

// Both lists have one entry for each launch, in order.
struct Launches {
  std::vector<ir::Launch> launches;
  std::vector<std::vector<int>> groups;  // Positions in Plan::groups. Several make a combo.
};

Launches lower_plan(const ir::Plan& plan, const ir::Target& target);

}  // namespace lazyfuse::codegen
