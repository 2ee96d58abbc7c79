#include "codegen/shapes/sort/merge.h"

namespace lazyfuse::codegen {
namespace {

bool is_packed(DType key_dtype) { return key_dtype != uint64; }

}  // namespace

Entry Entry::of(Val key, Val position) {
  const Val low = cast(position, uint32);
  if (!is_packed(key.type.dtype)) return {key, low};
  return {(cast(key, uint64) << 32) | cast(low, uint64)};
}

Entry Entry::last(Builder& builder, DType key_dtype) {
  return of(builder.constant(key_dtype, ir::highest(key_dtype)),
            builder.constant(uint32, ir::highest(uint32)));
}

Val Entry::position() const {
  return cast(low ? *low : cast(high, uint32), high.builder->index_dtype());
}

Val precedes(const Entry& a, const Entry& b) {
  const Val is_less = a.high < b.high;
  return a.low && b.low ? select(equal(a.high, b.high), *a.low < *b.low, is_less) : is_less;
}

Entry min(const Entry& a, const Entry& b) { return select(precedes(a, b), a, b); }

Entry select(Val condition, const Entry& a, const Entry& b) {
  Entry chosen{select(condition, a.high, b.high)};
  if (a.low && b.low) chosen.low = select(condition, *a.low, *b.low);
  return chosen;
}

EntryVariable::EntryVariable(const Entry& first)
    : cells_{first.high.builder->variable(first.high)} {
  if (first.low) cells_.low = first.high.builder->variable(*first.low);
}

Entry EntryVariable::read() const {
  Builder& builder = *cells_.high.builder;
  Entry entry{builder.read(cells_.high)};
  if (cells_.low) entry.low = builder.read(*cells_.low);
  return entry;
}

void EntryVariable::assign(const Entry& entry) const {
  Builder& builder = *cells_.high.builder;
  builder.assign(cells_.high, entry.high);
  if (cells_.low && entry.low) builder.assign(*cells_.low, *entry.low);
}

Slots::Slots(Builder& builder, DType key_dtype, int64_t count)
    : builder_(builder), high_(builder.shared_array(uint64, count)) {
  if (!is_packed(key_dtype)) low_ = builder.shared_array(uint32, count);
}

Entry Slots::load(Val slot) const {
  Entry entry{builder_.load(high_, slot)};
  if (low_) entry.low = builder_.load(*low_, slot);
  return entry;
}

void Slots::store(Val slot, const Entry& entry) const {
  builder_.store(high_, slot, entry.high);
  if (low_ && entry.low) builder_.store(*low_, slot, *entry.low);
}

Val RunPair::taken_from_first(Val count, Val least, Val most, Val steps) const {
  Builder& b = *begin.builder;
  const Val low = b.variable(max(least, count - (end - middle)));
  const Val high = b.variable(min(most, min(count, middle - begin)));
  b.loop(b.number(0), steps, 1, [&](Val /*step*/) {
    const Val from = b.read(low);
    const Val to = b.read(high);
    b.when(from < to, [&] {
      const Val guess = (from + to) >> 1;
      const Entry in_first = at(begin + guess);
      const Val is_too_few = precedes(in_first, at(middle + (count - 1 - guess)));
      b.assign(low, select(is_too_few, guess + 1, from));
      b.assign(high, select(is_too_few, to, guess));
    });
  });
  return b.read(low);
}

void RunPair::merge(Val first, Val last, Val taken,
                    absl::FunctionRef<void(Val, Val, const Entry&)> use) const {
  Builder& b = *begin.builder;
  const auto inside = [&](Val place) { return at(min(place, end - 1)); };
  const Val in_first = b.variable(begin + taken);
  const EntryVariable head_of_first(inside(begin + taken));
  const EntryVariable head_of_second(inside(middle + (first - taken)));
  b.loop(first, last, 1, [&](Val number) {
    const Val i = b.read(in_first);
    const Val j = middle + (number - (i - begin));
    const Entry x = head_of_first.read();
    const Entry y = head_of_second.read();
    const Val takes_first = (end <= j) | ((i < middle) & precedes(x, y));
    const Val place = select(takes_first, i, j);
    const Entry next = inside(place + 1);
    use(number, place, select(takes_first, x, y));
    b.assign(in_first, select(takes_first, i + 1, i));
    head_of_first.assign(select(takes_first, next, x));
    head_of_second.assign(select(takes_first, y, next));
  });
}

namespace {

// An odd level finds its runs in the spare slots.
Val merge_levels(Builder& b, const Slots& slots, Val count, int first_level, Val levels,
                 int spare) {
  const bool is_alone = b.threads() == 1;
  b.loop(b.number(first_level), levels, 1, [&](Val level) {
    const Val source = (level & 1) * spare;
    const Val target = source ^ spare;
    const Val width = b.number(1) << (level & 15);
    // A thread alone takes whole pairs, and so needs no search.
    const Val stretch = is_alone ? width * 2 : min(width * 2, 4);
    const auto at = [&](Val slot) { return slots.load(source + slot); };
    b.loop(b.thread() * stretch, count, stretch * b.threads(), [&](Val start) {
      const Val begin = start & (width * -2);
      const RunPair pair{begin, min(begin + width, count), min(begin + width * 2, count), at};
      const Val first = start - begin;
      const Val taken =
          is_alone ? b.number(0) : pair.taken_from_first(first, b.number(0), first, level + 1);
      pair.merge(first, min(first + stretch, pair.end - begin), taken,
                 [&](Val number, Val /*place*/, const Entry& entry) {
                   slots.store(target + begin + number, entry);
                 });
    });
    b.barrier();
  });
  return (levels & 1) * spare;
}

}  // namespace

Val sort_slots(Builder& b, const Slots& slots, Val count, Val levels, int spare) {
  return merge_levels(b, slots, count, 0, levels, spare);
}

// In place of the first levels, each entry counts those of its run that precede it.
Val sort_few_slots(Builder& b, const Slots& slots, Val count, Val levels, int spare) {
  constexpr int kLevels = 5;
  constexpr int kWidth = 1 << kLevels;
  constexpr int kUnroll = 8;
  b.loop(b.thread(), count, b.threads(), [&](Val slot) {
    const Entry own = slots.load(slot);
    const Val begin = slot & -kWidth;
    const Val end = min(begin + kWidth, count);
    const Val rank = b.variable(begin);
    b.unrolled_loop(begin, end, b.number(1), kUnroll, [&](std::span<const Val> others) {
      for (const Val other : others) {
        const Val so_far = b.read(rank);
        b.assign(rank, select(precedes(slots.load(other), own), so_far + 1, so_far));
      }
    });
    slots.store(b.read(rank) + kLevels % 2 * spare, own);
  });
  b.barrier();
  return merge_levels(b, slots, count, kLevels, max(levels, kLevels), spare);
}

}  // namespace lazyfuse::codegen
