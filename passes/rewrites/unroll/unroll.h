// Computes values with a short axis piece by piece. The pieces of a value have one shape, so one
// visit computes an element of each. They share their common work, the branches of a `cat` or a pad
// are settled beforehand, and a short reduction becomes a map, which can nest in a long one.
#pragma once

#include "ir/plan/plan.h"
#include "ir/target.h"

namespace lazyfuse::passes {

void unroll_short_axes(ir::Plan& plan, const ir::Target& target);

}  // namespace lazyfuse::passes
