// Merging by paths: a search finds how many of a pair's first entries come from each run, so any
// thread can produce any stretch of the merged order on its own.
#pragma once

#include <optional>

#include "codegen/parts/builder.h"

namespace lazyfuse::codegen {

// A key and its position, which breaks ties. Where both fit 64 bits, they share a register.
struct Entry {
  static Entry of(Val key, Val position);
  static Entry last(Builder& builder, DType key_dtype);  // No other comes after it.

  Val position() const;
  Val key() const { return low ? high : high >> 32; }  // As uint64.

  Val high;
  std::optional<Val> low{};
};

Val precedes(const Entry& a, const Entry& b);
Entry min(const Entry& a, const Entry& b);
Entry select(Val condition, const Entry& a, const Entry& b);

class EntryVariable {
 public:
  explicit EntryVariable(const Entry& first);

  Entry read() const;
  void assign(const Entry& entry) const;

 private:
  Entry cells_;
};

// Entries in shared memory.
class Slots {
 public:
  Slots(Builder& builder, DType key_dtype, int64_t count);

  Entry load(Val slot) const;
  void store(Val slot, const Entry& entry) const;

 private:
  Builder& builder_;
  int high_;
  std::optional<int> low_;
};

// Two sorted runs, [begin, middle) and [middle, end). Only the second may be empty.
struct RunPair {
  Val begin;
  Val middle;
  Val end;
  absl::FunctionRef<Entry(Val)> at;

  // How many of the first `count` merged entries come from the first run. The answer is known to
  // lie in [least, most], which holds at most 2^steps numbers.
  Val taken_from_first(Val count, Val least, Val most, Val steps) const;

  // Gives `use` the merged entries from number `first` to before `last`, each with its number
  // and its place in the pair. Of those before them, `taken` come from the first run.
  void merge(Val first, Val last, Val taken,
             absl::FunctionRef<void(Val, Val, const Entry&)> use) const;
};

// Sorts each stretch of 2^levels among the first `count` slots. Rounds go back and forth between
// these and as many from `spare` on; the result starts at the slot returned. Every thread of the
// block calls this with the same numbers, after a barrier; another one ends it.
Val sort_slots(Builder& builder, const Slots& slots, Val count, Val levels, int spare);

// The same for one stretch in which no two entries tie. It does more work and waits less, which
// pays where entries are no more than threads.
Val sort_few_slots(Builder& builder, const Slots& slots, Val count, Val levels, int spare);

}  // namespace lazyfuse::codegen
