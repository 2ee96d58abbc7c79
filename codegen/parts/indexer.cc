#include "codegen/parts/indexer.h"

#include <algorithm>

#include "ir/check.h"

namespace lazyfuse::codegen {

using ir::Index;

Index Indexer::variable(Val value, ir::Range range, int64_t multiple) {
  const Index index = algebra_.variable(range, multiple, value.lanes() > 1);
  emitted_.set(index, value);
  return index;
}

Index Indexer::lane(int lanes) {
  if (lanes == 1) return 0;
  const auto [entry, is_new] = lane_by_count_.try_emplace(lanes);
  if (is_new) {
    entry->second = algebra_.variable({0, lanes - 1}, 1, true);
    lanes_of_atom_[entry->second.terms[0].atom] = lanes;
  }
  return entry->second;
}

void Indexer::provide(const Index& index, Val value, int multiple) {
  if (index.terms.size() > 1) emitted_.set(index, value);
  multiples_.emplace_back(index, multiple);
}

// A sum may wrap on its way to a result that fits, but what is divided or compared may not.
Val Indexer::emit_atom(int id) {
  const ir::Atom atom = algebra_.atom(id);
  const ir::Range needed = algebra_.range(atom.argument);
  if (builder_.index_dtype() == int32 && (needed.low < INT32_MIN || needed.high > INT32_MAX)) {
    throw NeedsWideIndices();
  }
  switch (atom.kind) {
    case ir::Atom::Kind::variable:
      ir::check(lanes_of_atom_.contains(id), "an index variable is used outside its loop");
      return builder_.lane_index(lanes_of_atom_[id]);
    case ir::Atom::Kind::quotient: return builder_.divide(emit(atom.argument), atom.constant);
    case ir::Atom::Kind::clamp: {
      const Val argument = emit(atom.argument);
      const Val above = max(argument, builder_.size(atom.range.low));
      return min(above, builder_.size(atom.range.high));
    }
    case ir::Atom::Kind::at_least: {
      const Val argument = emit(atom.argument);
      return cast(builder_.size(atom.constant) <= argument, builder_.index_dtype());
    }
  }
  ir::fail("unknown atom");
}

// Builds a sum from its prefixes, which neighbouring accesses share, and adds vectors last.
Val Indexer::emit(const Index& index) {
  return emitted_.get(index, [&] {
    if (index.is_constant()) return index == 0 ? builder_.number(0) : builder_.size(index.offset);
    Index last = algebra_.per_lane_part(index);
    if (last == index || last == 0)
      last = index.offset != 0 ? index.offset : Index(index.terms.back());
    if (last != index) {
      const Val rest = emit(index - last);
      return rest + emit(last);
    }
    const ir::Term term = index.terms[0];
    if (term.scale == 1) return emit_atom(term.atom);
    const Val atom = emit(Index(ir::Term{term.atom}));
    return atom * (term.scale == -1 ? builder_.number(-1) : builder_.size(term.scale));
  });
}

std::optional<Val> Indexer::holds(const ir::Conditions& conditions) {
  std::optional<Val> all;
  for (const Index& condition : conditions) {
    if (condition == 1) continue;
    // A constant term of a condition is 0 or 1, and no size.
    const Val one =
        equal(emit(condition - condition.offset), static_cast<int>(1 - condition.offset));
    all = all ? *all & one : one;
  }
  return all;
}

int Indexer::lanes_with_step(const Index& index, int step) const {
  const Index varying = algebra_.per_lane_part(index);
  if (varying.terms.size() != 1 || varying.terms[0].scale != step) return 0;
  const auto entry = lanes_of_atom_.find(varying.terms[0].atom);
  return entry == lanes_of_atom_.end() ? 0 : entry->second;
}

bool Indexer::is_multiple(const Index& index, int factor) const {
  return algebra_.is_multiple(index, factor) ||
         std::ranges::any_of(multiples_, [&](const std::pair<Index, int>& fact) {
           return fact.second % factor == 0 && algebra_.is_multiple(index - fact.first, factor);
         });
}

std::optional<Index> Indexer::aligned_start(const Index& index, int factor) const {
  Index start = index - algebra_.per_lane_part(index);
  if (lanes_with_step(index, 1) == 0 || !is_multiple(start, factor)) return std::nullopt;
  return start;
}

int Indexer::misaligned_lanes(const Index& index) const {
  const int lanes = lanes_with_step(index, 1);
  return alignment_matters_ && lanes > 0 && !aligned_start(index, lanes) ? lanes : 0;
}

Val Indexer::load(int array, const Index& index) {
  const int rising = lanes_with_step(index, 1);
  const int lanes = std::max(rising, lanes_with_step(index, -1));
  if (lanes == 0) return builder_.load(array, emit(index));

  const Index start = index - algebra_.per_lane_part(index) - (rising > 0 ? 0 : lanes - 1);
  const Val vector =
      builder_.load(array, emit(start), lanes, alignment_matters_ && is_multiple(start, lanes));
  if (rising > 0) return vector;
  std::vector<Val> reversed;
  for (int lane = lanes - 1; lane >= 0; --lane) reversed.push_back(extract(vector, lane));
  return builder_.pack(reversed);
}

void Indexer::store(int array, const Index& index, Val value) {
  const int lanes = lanes_with_step(index, 1);
  if (lanes == 0) return builder_.store(array, emit(index), value);
  const Index start = index - algebra_.per_lane_part(index);
  const Val position = emit(start);
  builder_.store(array, position, splat(value, lanes),
                 alignment_matters_ && is_multiple(start, lanes));
}

}  // namespace lazyfuse::codegen
