// A product waits for a factor that cannot be loaded in vectors, such as an image's windows. A
// transposed copy of its source often can be: for images, that is one with the channels last.
// Where that does not help, a GPU at least reads the windows from a copy with its border.
#pragma once

#include "ir/plan/plan.h"
#include "ir/target.h"

namespace lazyfuse::passes {

// Each copy is an Op::identity, which choose_roots() stores. So this must follow simplify().
void lay_out_factors(ir::Plan& plan, const ir::Target& target);

}  // namespace lazyfuse::passes
