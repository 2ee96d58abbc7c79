// One launch of a program, and how a run completes it.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "frontend/eval/pending.h"
#include "frontend/inspect/profile.h"
#include "ir/kernel/launch_table.h"
#include "runtime/backend.h"

namespace lazyfuse::frontend {

// A run keeps its buffers in slots: the inputs by their numbers, then the blocks it allocates.
using Slot = int;

// All that differs between two runs of a program.
struct Frame {
  runtime::Address address_of(Slot slot) const {
    return runtime::buffer_of(*slots[slot]).address();
  }
  uint64_t word_of(const ir::Argument& argument) const;

  runtime::Backend& backend;
  const Storages& slots;
  Bindings& bindings;
  runtime::Address counter;
};

struct Step {
  // Bytes that are set before the launch.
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

  ir::PooledVector<uint64_t> words_in(const Frame& frame) const;
  void fill(const Frame& frame) const;
  void run(const Frame& frame) const;  // Fills, and launches.
  void note_launch(const Frame& frame) const;

  runtime::Function function;
  runtime::Grid grid;
  std::vector<Fill> fills;
  std::vector<uint64_t> words;  // What the launch passes, with its numbers filled in.
  std::vector<Blank> blanks;
  bool overwrites_input = false;
  std::optional<inspect::Timing> timing;
};

void put(std::span<uint64_t> words, ir::Field field, uint64_t word);

}  // namespace lazyfuse::frontend
