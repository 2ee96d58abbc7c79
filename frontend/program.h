// A graph planned and compiled for one device: all that is left to do is to allocate and launch.
#pragma once

#include <memory>
#include <vector>

#include "frontend/pending.h"
#include "ir/kernel.h"
#include "ir/plan.h"
#include "ir/target.h"
#include "runtime/backend.h"

namespace lazyfuse::frontend {

// passes::make_plan, with what goes in and what comes out verified.
ir::Plan verified_plan(const ir::Graph& graph, const ir::Target& target, bool fuse);

class Program {
 public:
  // What a run leaves for each node of Pending::outputs and then of Pending::held. A held value
  // that the plan does not store is null.
  using Results = std::vector<std::shared_ptr<ir::Storage>>;

  Program(const ir::Graph& graph, runtime::Backend& backend, bool fuse);

  // `pending` has the structure of the constructor's graph. Its inputs are used up.
  Results run(Pending& pending) const;

 private:
  // A run keeps its buffers in slots: the inputs by their numbers, then each stored value.
  using Slot = int;

  struct Write {
    int64_t bytes = 0;
    Slot reuses = ir::kNone;  // These two are as in ir::Root.
    bool copies = false;
  };

  struct Step {
    runtime::Function function;
    runtime::Grid grid;
    std::vector<ir::Argument> arguments;  // Those of Kind::buffer name slots.
    std::vector<Write> writes;            // The next slots.
    std::vector<Slot> last_uses;
  };

  std::shared_ptr<ir::Storage> make_buffer(const Write& write, const Results& slots) const;
  void launch(const Step& step, const Results& slots, const Pending& pending,
              const runtime::IndexChecks* checks) const;

  runtime::Backend& backend_;
  std::vector<Step> steps_;
  std::vector<Slot> output_slots_;  // kNone for an empty output.
  std::vector<Slot> value_slots_;   // For each value of the graph, or kNone.
  int slot_count_ = 0;
};

}  // namespace lazyfuse::frontend
