// Splits the scans and sorts whose lines are too long for one block into several launches.
#pragma once

#include "ir/plan/plan.h"
#include "ir/target.h"

namespace lazyfuse::passes {

void split_lines(ir::Plan& plan, const ir::Target& target);

// Whether a value is what one stage of a split sort hands to the next.
bool is_sort_stage(const ir::Graph& graph, ir::Id id);

}  // namespace lazyfuse::passes
