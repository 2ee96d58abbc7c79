#include "tests/support/checked_memory.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

namespace lazyfuse::testing {

using ir::Space;

void CheckedMemory::add(const ir::Array& array, std::string bytes, bool defined) {
  const int64_t size = std::ssize(bytes) / element_size(array.dtype);
  Cell cell;
  cell.defined = defined;
  arrays_.push_back(
      {array, std::move(bytes), size, std::vector(array.space == Space::input ? 0 : size, cell)});
  if (array.space == Space::input && !defined) throw KernelFault("an input is undefined");
}

void CheckedMemory::require_written(size_t array) const {
  const std::vector<Cell>& cells = arrays_[array].cells;
  const auto missed = std::ranges::find(cells, false, &Cell::defined);
  if (missed == cells.end()) return;
  throw KernelFault(
      absl::StrCat("element ", missed - cells.begin(), " of @", array, " is left unwritten"));
}

void CheckedMemory::begin_block(int threads) {
  first_epoch_ = ++epoch_;
  unsent_.clear();
  received_.assign(threads, Received::no);
  withheld_.assign(threads, {{}});
  taken_over_ = 0;
  for (Array& array : arrays_) {
    if (array.declared.space == Space::shared) std::ranges::fill(array.cells, Cell{});
  }
}

void CheckedMemory::barrier() {
  ++epoch_;
  std::ranges::fill(received_, std::ranges::max(received_));
}

void CheckedMemory::fence(int thread) {
  advance(Sent::no, Sent::fenced, thread);
  if (received_[thread] == Received::signalled) received_[thread] = Received::fenced;
}

Bits CheckedMemory::load(size_t array, int64_t index, int thread) {
  Array& source = at(array, index);
  if (source.declared.space != Space::input) {
    Cell& cell = source.cells[index];
    if (!cell.defined) throw KernelFault(absl::StrCat("element ", index, " is undefined"));
    require_after_write(cell, thread);
    cell.read = {epoch_, precedes(cell.read, thread) ? thread : kSeveral};
  }
  const Bits value = element(source.bytes, source.declared.dtype, index);
  if (source.declared.dtype == bool_ && value > 1) throw KernelFault("a bool is neither 0 nor 1");
  return value;
}

void CheckedMemory::store(size_t array, int64_t index, int thread, Bits value) {
  Array& target = at(array, index);
  Cell& cell = target.cells[index];
  for (size_t first = taken_over_ + 1; first <= array; ++first) {
    if (target.declared.space == Space::shared && arrays_[first].declared.takes_over)
      take_over(first);
  }
  if (cell.is_withheld) throw KernelFault("a race with an unfinished copy");
  // The last vector of a CPU's row may move back, and store the same elements again.
  const bool repeats = received_.size() == 1 && cell.write.epoch >= first_epoch_ &&
                       element(target.bytes, target.declared.dtype, index) == value;
  if (target.declared.space == Space::output && cell.defined && !repeats) {
    throw KernelFault(absl::StrCat("element ", index, " is written twice"));
  }
  // What a block's own atomic gave it may tell it that every other block is done with the cell.
  const bool after_own_atomic = cell.atomic && cell.write.epoch >= first_epoch_;
  if (cell.atomic && !after_own_atomic) throw KernelFault("a race with another block's atomic");
  require_after_write(cell, thread);
  if (!precedes(cell.read, thread)) throw KernelFault("a race with another thread's read");

  cell = {.write = {epoch_, thread}, .read = {}, .defined = true};
  if (target.declared.space == Space::exchange) unsent_.push_back({&cell, cell.write});
  set_element(target.bytes, target.declared.dtype, index, value);
  if (target.lies_over) {
    set_element(arrays_[*target.lies_over].bytes, target.declared.dtype, index, value);
  }
}

void CheckedMemory::withhold(size_t array, int64_t index, int thread) {
  Cell& cell = at(array, index).cells[index];
  cell.defined = false;
  cell.is_withheld = true;
  withheld_[thread].back().push_back(&cell);
}

void CheckedMemory::wait_copies(int thread, size_t unfinished) {
  std::deque<std::vector<Cell*>>& batches = withheld_[thread];
  for (; batches.size() > unfinished; batches.pop_front()) {
    for (Cell* cell : batches.front())
      *cell = {.write = {epoch_, thread}, .read = {}, .defined = true};
  }
  batches.emplace_back();
}

void CheckedMemory::start_arrival(size_t array, int64_t index, Bits value) {
  Cell& cell = at(array, index).cells[index];
  require(cell.read.epoch < epoch_, "a race with another thread's read");
  store(array, index, kSeveral, value);
  cell.defined = false;
  cell.is_withheld = true;
}

void CheckedMemory::end_arrival(size_t array, int64_t index) {
  at(array, index).cells[index] = {.write = {}, .read = {}, .defined = true};
}

void CheckedMemory::take_over(size_t array) {
  for (; taken_over_ < array; ++taken_over_) {
    if (arrays_[taken_over_].declared.space != Space::shared) continue;
    for (const Cell& cell : arrays_[taken_over_].cells) {
      if (cell.is_withheld || std::max(cell.read.epoch, cell.write.epoch) == epoch_) {
        throw KernelFault("an array takes over memory that is in use");
      }
    }
  }
}

Bits CheckedMemory::await(size_t array, int64_t index) {
  const Array& source = at(array, index);
  const Bits value = element(source.bytes, source.declared.dtype, index);
  if (value == 0) throw KernelFault("a wait for what no earlier block has stored");
  return value;
}

Bits CheckedMemory::atomic(ir::Op combine, size_t array, int64_t index, int thread, Bits value) {
  Array& target = at(array, index);
  Cell& cell = target.cells[index];
  if (!cell.defined) throw KernelFault(absl::StrCat("element ", index, " is undefined"));
  if (!cell.atomic) require_after_write(cell, thread);
  if (!precedes(cell.read, thread)) throw KernelFault("a race with another thread's read");
  cell.write = {epoch_, !cell.atomic || precedes(cell.write, thread) ? thread : kSeveral};
  cell.atomic = true;

  if (target.declared.space == Space::exchange) {
    advance(Sent::fenced, Sent::signalled, thread);
    received_[thread] = std::max(received_[thread], Received::signalled);
  }
  const DType dtype = target.declared.dtype;
  const Bits old = element(target.bytes, dtype, index);
  set_element(target.bytes, dtype, index, apply_op({combine, dtype, dtype}, {old, value}));
  return old;
}

CheckedMemory::Array& CheckedMemory::at(size_t array, int64_t index) {
  Array& found = arrays_[array];
  if (found.declared.space == Space::shared && array < taken_over_) {
    throw KernelFault("another array has taken over this memory");
  }
  if (index >= 0 && index < found.size) return found;
  throw KernelFault(absl::StrCat("element ", index, " is out of bounds: there are ", found.size));
}

// Whether program order or a barrier puts the moment before what this thread does now.
bool CheckedMemory::precedes(Moment moment, int thread) const {
  return moment.epoch < epoch_ || moment.thread == thread;
}

void CheckedMemory::require_after_write(const Cell& cell, int thread) const {
  if (!precedes(cell.write, thread)) throw KernelFault("a race with another thread's write");
  if (cell.write.epoch == 0 || cell.write.epoch >= first_epoch_) return;
  if (cell.sent != Sent::signalled) {
    throw KernelFault("a race with a write that another block did not fence and signal");
  }
  if (received_[thread] != Received::fenced) {
    throw KernelFault("a race with another block's write, for want of an atomic and a fence here");
  }
}

void CheckedMemory::advance(Sent from, Sent to, int thread) {
  for (auto& [cell, since] : unsent_) {
    if (cell->sent != from || !precedes(since, thread)) continue;
    cell->sent = to;
    since = {epoch_, thread};
  }
}

}  // namespace lazyfuse::testing
