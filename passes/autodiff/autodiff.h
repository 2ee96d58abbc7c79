// Differentiation. It records a derivative as ordinary nodes, so that it fuses with the function
// and can be differentiated again.
#pragma once

#include <absl/types/span.h>

#include "ir/record/expr.h"
#include "ir/record/tape.h"

namespace lazyfuse::passes {

// A result of a traced function, and its cotangent, which has its dtype and its shape or is 0-d.
struct Seed {
  ir::expr::Expr output;
  ir::expr::Expr cotangent;
};

// A node of the same value that the tape follows, as do any outer ones that follow `x`.
ir::expr::Expr watch(ir::Tape& tape, const ir::expr::Expr& x);

// Closes the tape, and returns the cotangent of each input, with that input's type. `recorded` is
// told of the cotangents on the way, and may evaluate them.
ir::expr::Exprs pull_back(ir::Tape& tape, absl::Span<const Seed> seeds,
                          absl::Span<const ir::expr::Expr> inputs,
                          void (*recorded)(const ir::NodeRef&));

// The tangents of a step's results, from those of its operands. One that is nothing is zero.
ir::expr::Exprs push_forward(const ir::Tape& tape, const ir::expr::Step& step,
                             const ir::expr::Exprs& tangents);

}  // namespace lazyfuse::passes
