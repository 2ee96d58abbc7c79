#include "frontend/eval/tangents.h"

#include "frontend/eval/evaluate.h"
#include "frontend/eval/flush.h"
#include "ir/record/forward_tape.h"
#include "passes/autodiff/autodiff.h"

namespace lazyfuse::frontend {

using namespace ir::expr;

Exprs push_and_flush(const ir::Tape& tape, const Step& step, const Exprs& tangents) {
  Exprs found = passes::push_forward(tape, step, tangents);
  for (const Expr& tangent : found) {
    if (tangent.defined()) flush_if_large(tangent.node);
  }
  return found;
}

void evaluate_tangents() { ir::ForwardTape::catch_up(push_and_flush, evaluate); }

}  // namespace lazyfuse::frontend
