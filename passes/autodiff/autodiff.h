// Reverse-mode differentiation. It records the backward pass as ordinary nodes, so that it fuses
// with the forward pass and can be differentiated again.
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

// The same for the tangent of each output, from one of each input.
ir::expr::Exprs push_forward(ir::Tape& tape, absl::Span<const ir::expr::Expr> outputs,
                             absl::Span<const ir::expr::Expr> inputs,
                             absl::Span<const ir::expr::Expr> tangents,
                             void (*recorded)(const ir::NodeRef&));

}  // namespace lazyfuse::passes
