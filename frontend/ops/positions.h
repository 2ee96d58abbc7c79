// What the public ops that take index tensors share.
#pragma once

#include "frontend/call.h"

namespace lazyfuse::frontend {

// An index tensor as positions along a dim. A negative index counts from the end; a negative class
// is out of range.
Expr checked_positions(const Call& call, const Expr& index, int64_t extent);
Expr checked_classes(const Call& call, const Expr& classes, int64_t count);

// A position along two dims that are merged, of which the second has that extent.
Expr nested_position(const Expr& outer, const Expr& inner, int64_t extent);

// The parts of `x` at some positions along a dim. Their dims take the place of that one.
Shape picked_shape(const Call& call, const Shape& whole, int dim, const Shape& positions);
Expr pick(const Call& call, const Expr& x, int dim, const Expr& positions);

// Call::finish for a changed tensor, which is stored by any evaluation that passes through it while
// it is held. Otherwise a loop of updates would compute all the earlier ones again at each step.
Tensor finish_update(Expr updated);

}  // namespace lazyfuse::frontend
