// A reduction of a transposed view, or of windows, would take its terms from far apart in memory.
#pragma once

#include "ir/plan/plan.h"
#include "ir/target.h"

namespace lazyfuse::passes {

// Gives such a reduction the dims of its terms in the order of memory.
void reduce_in_order(ir::Plan& plan, const ir::Target& target);

// No order suits terms that are made of a transposed view and of a plain tensor, so the view is
// copied. Each copy is an Op::identity, which choose_roots() stores. So this must follow
// simplify().
void copy_transposed_terms(ir::Plan& plan, const ir::Target& target);

}  // namespace lazyfuse::passes
