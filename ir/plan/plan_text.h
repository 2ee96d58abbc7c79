// The pieces of a plan's text that a report also prints.
#pragma once

#include <string>

#include "ir/plan/plan.h"

namespace lazyfuse::ir {

const char* name(KernelShape shape);

// A line for each value that the group stores, with the reason.
std::string stores_text(const Group& group);

}  // namespace lazyfuse::ir
