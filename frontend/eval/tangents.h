// Where evaluation meets forward mode.
#pragma once

#include "ir/record/tape.h"

namespace lazyfuse::frontend {

// As passes::push_forward, but it evaluates what grows too large.
ir::expr::Exprs push_and_flush(const ir::Tape& tape, const ir::expr::Step& step,
                               const ir::expr::Exprs& tangents);

// To be called after an evaluation. Inside a `jvp`, it computes the tangents of the new values.
void evaluate_tangents();

}  // namespace lazyfuse::frontend
