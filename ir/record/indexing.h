// Records the ops that index by values.
#pragma once

#include "ir/graph/infer_type.h"
#include "ir/record/expr.h"

namespace lazyfuse::ir::expr {

// Positions from indices of any integer dtype. The extent is positive.
Expr check_index(const Expr& index, const Bounds& bounds);

// Positions have the rank of `x`, and along every other dim at most its extent.
Expr gather(const Expr& x, int dim, const Expr& positions);

// For positions that differ along `dim`, which makes the gradient a plain assignment.
Expr gather_distinct(const Expr& x, int dim, const Expr& positions);

// Combines values, of the positions' shape, into `x`. Narrow dtypes are widened, and rounded once.
// Op::identity assigns, and then the positions along `dim` must differ.
Expr scatter(Op combine, const Expr& x, int dim, const Expr& positions, const Expr& values);

// The positions, but -1 for each that occurs again further along `dim`.
Expr keep_last(const Expr& positions, int dim, int64_t extent);

// `x`, with values of the window's shape in the window.
Expr assign_slice(const Expr& x, const Window& window, const Expr& values);

inline Expr flat(const Expr& x) { return reshape(x, {x->numel()}); }

// A shape as {the dims before `dim`, that dim, the dims after it}.
inline Shape around(const Shape& shape, int dim) { return Lines(shape, dim).shape(); }

}  // namespace lazyfuse::ir::expr
