// From a group of a plan to kernel IR.
#pragma once

#include "ir/kernel/kernel.h"
#include "ir/plan/plan.h"
#include "ir/target.h"

namespace lazyfuse::codegen {

ir::Launch lower(const ir::Plan& plan, const ir::Group& group, const ir::Target& target);

}  // namespace lazyfuse::codegen
