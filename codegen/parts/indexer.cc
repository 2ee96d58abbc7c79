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

Indexer::Stride Indexer::stride_of(const Index& index) const {
  const Index varying = algebra_.per_lane_part(index);
  if (varying.terms.size() != 1) return {};
  const auto entry = lanes_of_atom_.find(varying.terms[0].atom);
  if (entry == lanes_of_atom_.end()) return {};
  return {entry->second, varying.terms[0].scale, index - varying};
}

bool Indexer::is_multiple(const Index& index, int factor) const {
  return algebra_.is_multiple(index, factor) ||
         std::ranges::any_of(multiples_, [&](const std::pair<Index, int>& fact) {
           return fact.second % factor == 0 && algebra_.is_multiple(index - fact.first, factor);
         });
}

std::optional<Index> Indexer::aligned_start(const Index& index, int factor) const {
  Stride stride = stride_of(index);
  if (stride.step != 1 || !is_multiple(stride.start, factor)) return std::nullopt;
  return std::move(stride.start);
}

int Indexer::misaligned_lanes(const Index& index) const {
  const Stride stride = stride_of(index);
  const bool is_slow = is_gpu_ && stride.step == 1 && !is_multiple(stride.start, stride.lanes);
  return is_slow ? stride.lanes : 0;
}

// A CPU would take longer to pull the position out of a vector than to compute it.
Val Indexer::position_of_lane(const Stride& stride, int lane) {
  const Val start = emit(stride.start);
  return start + emit(stride.step) * lane;
}

Val Indexer::load(int array, const Index& index) {
  const Stride stride = stride_of(index);
  const int lanes = stride.lanes;
  std::vector<Val> scalars;
  if (std::abs(stride.step) == 1) {
    const Index start = stride.start - (stride.step == 1 ? 0 : lanes - 1);
    const Val vector =
        builder_.load(array, emit(start), lanes, is_gpu_ && is_multiple(start, lanes));
    if (stride.step == 1) return vector;
    for (int lane = lanes - 1; lane >= 0; --lane) scalars.push_back(extract(vector, lane));
  } else if (stride.step != 0 && !is_gpu_) {
    for (int lane = 0; lane < lanes; ++lane) {
      scalars.push_back(builder_.load(array, position_of_lane(stride, lane)));
    }
  } else {
    return builder_.load(array, emit(index));
  }
  return builder_.pack(scalars);
}

void Indexer::store(int array, const Index& index, Val value) {
  const Stride stride = stride_of(index);
  const int lanes = stride.lanes;
  if (stride.step == 1) {
    const Val position = emit(stride.start);
    builder_.store(array, position, splat(value, lanes),
                   is_gpu_ && is_multiple(stride.start, lanes));
  } else if (stride.step != 0 && !is_gpu_) {
    for (int lane = 0; lane < lanes; ++lane) {
      builder_.store(array, position_of_lane(stride, lane), extract(splat(value, lanes), lane));
    }
  } else {
    builder_.store(array, emit(index), value);
  }
}

void Indexer::store(int array, std::vector<Element> elements) {
  std::ranges::sort(elements, {}, [](const Element& element) { return element.position.offset; });
  const int64_t step = stride_of(elements[0].position).step;
  const bool interleaves = step > 1 && (is_gpu_ || step <= ir::kMostInterleaved);
  for (std::span<const Element> rest = elements; !rest.empty();) {
    if (interleaves && step <= std::ssize(rest) &&
        rest[step - 1].position == rest[0].position + (step - 1)) {
      store_interleaved(array, rest.first(step));
      rest = rest.subspan(step);
    } else {
      store(array, rest[0].position, rest[0].value);
      rest = rest.subspan(1);
    }
  }
}

void Indexer::store_interleaved(int array, std::span<const Element> elements) {
  const Stride stride = stride_of(elements[0].position);
  const int count = static_cast<int>(elements.size());
  for (int first = 0; first < count * stride.lanes; first += stride.lanes) {
    std::vector<Val> scalars;
    for (int at = first; at < first + stride.lanes; ++at) {
      scalars.push_back(extract(splat(elements[at % count].value, stride.lanes), at / count));
    }
    store(array, stride.start + first + lane(stride.lanes), builder_.pack(scalars));
  }
}

}  // namespace lazyfuse::codegen
