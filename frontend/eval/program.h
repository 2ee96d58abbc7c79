// A graph planned and compiled for one device: all that is left to do is to allocate and launch.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "frontend/eval/pending.h"
#include "frontend/inspect/profile.h"
#include "ir/kernel/kernel.h"
#include "ir/kernel/launch_table.h"
#include "ir/pool.h"
#include "runtime/backend.h"
#include "runtime/turn.h"

namespace lazyfuse::frontend {

class Program {
 public:
  // What a run leaves for each output, and then for each held value. One of those that the plan
  // does not store is null.
  using Results = Storages;

  // `first` is the evaluation that needs it, which a dump, a log or a profile describes.
  Program(const ir::Graph& graph, runtime::Backend& backend, bool fuse,
          const Pending* first = nullptr);

  // It uses up the inputs, and launches nothing unless there is memory for everything.
  Results run(Bindings& bindings, std::span<const Pending::Held> held = {}) const;

 private:
  // A run keeps its buffers in slots: the inputs by their numbers, then the blocks it allocates.
  using Slot = int;

  // Bytes that are set before a launch.
  struct Fill {
    Slot to;
    Slot from;  // kNone for zeros.
    int64_t bytes;
  };

  // An argument that only a run knows. Those of Kind::buffer name slots.
  struct Blank {
    ir::Argument argument;
    ir::Field field;
  };

  struct Step {
    runtime::Function function;
    runtime::Grid grid;
    std::vector<Fill> fills;
    std::vector<uint64_t> words;  // What the launch passes, with its numbers filled in.
    std::vector<Blank> blanks;
    bool overwrites_input = false;
    std::optional<inspect::Timing> timing;
  };

  struct Output {
    Slot slot;  // kNone if it is empty.
    int64_t bytes;
    bool is_destination;
  };

  std::shared_ptr<ir::Storage> storage_of(const Output& output, const Storages& slots,
                                          const runtime::Turn& turn) const;
  void launch(const Step& step, const Storages& slots, const Bindings& bindings,
              const runtime::IndexChecks* checks) const;

  runtime::Backend& backend_;
  int given_slots_ = 0;
  bool uses_counter_ = false;
  std::vector<int64_t> block_bytes_;
  std::vector<Step> steps_;
  std::vector<Slot> written_slots_;
  std::vector<Slot> dead_slots_;
  std::vector<Output> outputs_;
  std::vector<Slot> held_slots_;  // For each value of the graph, or kNone.
};

}  // namespace lazyfuse::frontend
