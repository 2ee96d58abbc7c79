#include "frontend/eval/step.h"

#include <cstring>

#include "ir/check.h"

namespace lazyfuse::frontend {

using Kind = ir::Argument::Kind;

uint64_t Frame::word_of(const ir::Argument& argument) const {
  const auto number = static_cast<int>(argument.value);
  switch (argument.kind) {
    case Kind::buffer: return address_of(number) + bindings.shift_of(number);
    case Kind::counter: return counter + sizeof(uint32_t) * number;
    case Kind::fault: return bindings.started_checks->address(number);
    case Kind::scalar: return bindings.scalars[number];
    default: ir::fail("an argument was left for the run to fill in");
  }
}

ir::PooledVector<uint64_t> Step::words_in(const Frame& frame) const {
  ir::PooledVector<uint64_t> all(words.begin(), words.end());
  for (const auto& [argument, field] : blanks) put(all, field, frame.word_of(argument));
  return all;
}

void Step::fill(const Frame& frame) const {
  for (const auto [to, from, bytes] : fills) {
    if (from == ir::kNone) {
      frame.backend.clear(frame.address_of(to), bytes);
    } else {
      frame.backend.copy(frame.address_of(to), frame.address_of(from), bytes);
    }
  }
}

void Step::run(const Frame& frame) const {
  fill(frame);
  ir::PooledVector<uint64_t> all = words_in(frame);
  frame.backend.launch(function, grid, all);
  note_launch(frame);
}

void Step::note_launch(const Frame& frame) const {
  frame.backend.kernels_launched.fetch_add(1, std::memory_order_relaxed);
  if (overwrites_input) frame.bindings.has_overwritten = true;
}

void put(std::span<uint64_t> words, ir::Field field, uint64_t word) {
  std::memcpy(std::as_writable_bytes(words).data() + field.offset, &word, field.bytes);
}

}  // namespace lazyfuse::frontend
