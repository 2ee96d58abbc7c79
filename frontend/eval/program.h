// A graph planned and compiled for one device: all that is left to do is to allocate and launch.
#pragma once

#include <absl/container/node_hash_map.h>

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "frontend/eval/pending.h"
#include "frontend/eval/replay.h"
#include "frontend/eval/step.h"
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

  bool can_shift() const { return can_shift_; }  // As in windows.h.

 private:
  struct Output {
    Slot slot;  // kNone if it is empty.
    int64_t bytes;
    bool is_destination;
  };

  std::shared_ptr<ir::Storage> storage_of(const Output& output, const Storages& slots,
                                          const runtime::Turn& turn) const;

  runtime::Backend& backend_;
  int given_slots_ = 0;
  bool uses_counter_ = false;
  bool can_shift_ = false;
  std::vector<int64_t> block_bytes_;
  std::vector<Step> steps_;
  std::vector<Slot> written_slots_;
  std::vector<Slot> dead_slots_;
  std::vector<Output> outputs_;
  std::vector<Slot> held_slots_;  // For each value of the graph, or kNone.

  // A graph's runs wait for each other, so each stream has its own.
  bool can_replay_ = false;
  mutable std::mutex replaying_;
  mutable absl::node_hash_map<runtime::StreamId, Replay> replays_;
};

}  // namespace lazyfuse::frontend
