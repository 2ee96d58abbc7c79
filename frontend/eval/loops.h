// Runs loops. A step is planned and compiled once, and the host launches it for each turn.
#pragma once

#include <vector>

#include "ir/record/loop.h"

namespace lazyfuse::frontend {

// The part of a pending loop that someone can still use.
struct LiveLoop {
  explicit LiveLoop(const ir::Node& node);  // The caller holds ir::graph_mutex().

  // One step, on whole buffers: it reads its own slice of a sequence, and scatters some results
  // into their stacks. Its parameters are the live operands, those stacks, and the number of the
  // slice. It gives the live results.
  ir::expr::Function step() const;

  struct Operand {
    int position;
    ir::NodeRef node;
    bool is_listed;
  };
  // How a step's result gets into its stack. A row that is aligned, or a single element, can stand
  // for a buffer of its own, which spares a kernel.
  enum class Stacking : uint8_t { none, in_place, scattered };
  struct Result {
    int position;
    ir::NodeRef node;  // Null for a carry that only later steps need.
    Stacking stacking;
  };

  std::shared_ptr<const ir::Loop> loop;
  std::vector<Operand> operands;  // In both, the carries come first.
  std::vector<Result> results;
};

// Evaluates its operands, and gives each result its storage. If it throws, the loop is still
// pending.
void run_loop(const ir::NodeRef& node);

}  // namespace lazyfuse::frontend
