// Records loops. The derivative of a loop, and a batch of them, are loops too.
#pragma once

#include <absl/functional/function_ref.h>

#include <optional>

#include "ir/record/loop.h"
#include "passes/functions/batching.h"

namespace lazyfuse::passes {

// What this thread records while it lives is the body. The body takes constants by `bring`.
class LoopBuilder {
 public:
  // `like` names the transform and its line.
  LoopBuilder(const ir::expr::Scope& like, ir::Loop::Form form, ir::expr::Exprs firsts = {},
              const ir::expr::Exprs& sequences = {});

  // The carries, and then this step's slice of each sequence.
  const ir::expr::Exprs& parameters() const { return loop_.body.parameters; }

  // Of the next carries, followed by what a step gives.
  ir::expr::Exprs finish(const ir::expr::Exprs& results, std::vector<bool> is_listed = {});

 private:
  ir::Loop loop_;
  ir::expr::Exprs operands_;
  std::optional<ir::expr::Scope::Entered> inside_;
};

// A scan whose gradient keeps the carries of one step in `checkpoint_every`. `step` is given a
// LoopBuilder's parameters, and returns its results.
using ScanStep = absl::FunctionRef<ir::expr::Exprs(const ir::expr::Exprs&)>;
ir::expr::Exprs record_scan(const ir::expr::Scope& like, ScanStep step,
                            const ir::expr::Exprs& firsts, const ir::expr::Exprs& sequences,
                            int64_t checkpoint_every);

// The results of a loop on other operands, some of which may be stacked. A listed sequence or
// result has its items along dim 1.
Batcheds run_batched(const std::shared_ptr<const ir::Loop>& loop, const Batcheds& operands,
                     const std::vector<bool>& is_listed, std::optional<int64_t> items);

}  // namespace lazyfuse::passes
