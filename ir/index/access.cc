#include "ir/index/access.h"

#include <algorithm>
#include <ranges>

#include "ir/check.h"

namespace lazyfuse::ir {
namespace {

Place place_in_whole(IndexAlgebra& algebra, const Window& window, Place place) {
  const auto& [starts, steps] = window.slicing;
  for (int dim = 0; dim < rank(window.shape); ++dim) {
    place[dim] = algebra.scaled(place[dim], window.shape[dim], steps[dim]) + starts[dim];
  }
  return place;
}

Source pad_source(IndexAlgebra& algebra, const Padding& pad, const Shape& from,
                  const Place& place) {
  Source source;
  for (int dim = 0; dim < rank(from); ++dim) {
    const Range inside{0, from[dim] - 1};
    if (pad.before[dim] <= 0 && pad.after[dim] <= 0) {
      source.place.push_back(place[dim] - pad.before[dim]);
      continue;
    }
    const Index at = place[dim] - pad.before[dim];
    switch (pad.border) {
      case Border::constant:
        source.conditions.push_back(algebra.within(at, inside));
        [[fallthrough]];
      case Border::replicate: source.place.push_back(algebra.clamp(at, inside)); break;
      case Border::reflect:
        source.place.push_back(algebra.known(algebra.clamp(at, inside) * 2 - at, inside));
        break;
      case Border::circular: {
        const Index turns = algebra.at_least(at, 0) - 1;
        const Index wrapped = at - (turns + algebra.at_least(at, from[dim])) * from[dim];
        source.place.push_back(algebra.known(wrapped, inside));
        break;
      }
    }
  }
  return source;
}

Source concat_source(IndexAlgebra& algebra, const Graph& graph, const Value& concat, int operand,
                     const Place& place) {
  const int dim = concat.as<Along>().dim;
  Index at = place[dim];
  for (int earlier = 0; earlier < operand; ++earlier) {
    at.offset -= graph[concat.operands[earlier]].shape[dim];
  }
  const Range inside{0, graph[concat.operands[operand]].shape[dim] - 1};
  Source source{place, {algebra.within(at, inside)}};
  source.place[dim] = algebra.clamp(at, inside);
  return source;
}

// Where an element of an assign_slice lies in the slice.
Source assigned_source(IndexAlgebra& algebra, const Slicing& assign, const Shape& slice,
                       const Place& place) {
  Source source;
  for (int dim = 0; dim < rank(slice); ++dim) {
    const int64_t step = std::abs(assign.steps[dim]);
    const Index distance = (place[dim] - assign.starts[dim]) * (assign.steps[dim] < 0 ? -1 : 1);
    const Range covered{0, (slice[dim] - 1) * step};
    const Index nearest = algebra.clamp(distance, covered);
    source.conditions.push_back(algebra.within(distance, covered));
    source.conditions.push_back(1 - algebra.at_least(algebra.remainder(nearest, step), 1));
    source.place.push_back(algebra.quotient(nearest, step));
  }
  return source;
}

Copies pad_copies(IndexAlgebra& algebra, const Value& fold, int dim, const Index& at) {
  const auto& padding = fold.as<Padding>();
  const int64_t extent = fold.shape[dim];
  const int64_t before = padding.before[dim];
  const int64_t after = padding.after[dim];
  const int64_t padded = before + extent + after;
  if (before == 0 && after == 0) return {{{at, 1}}};
  const Range inside{0, padded - 1};
  Copies copies{{{algebra.clamp(at + before, inside), algebra.within(at + before, inside)}}};

  // The elements in `copied` each have `count` copies from `start` on.
  const auto add = [&](int64_t width, const Index& start, Range copied, int64_t count) {
    if (width > 0) copies.extra.push_back({start, algebra.within(at, copied) * count});
  };
  const int64_t last = extent - 1;
  switch (padding.border) {
    case Border::constant: break;
    case Border::replicate:
      add(before, 0, {0, 0}, std::min(before, padded));
      add(after, std::max<int64_t>(padded - after, 0), {last, last}, std::min(after, padded));
      break;
    case Border::reflect:
      add(before, before - at, {std::max<int64_t>(1, before - padded + 1), before}, 1);
      add(after, before + 2 * last - at, {last - after, std::min(last - 1, before + 2 * last)}, 1);
      break;
    case Border::circular:
      add(before, at + before - extent, {extent - before, last}, 1);
      add(after, at + before + extent, {0, after - 1}, 1);
      break;
  }
  return copies;
}

// The main copy is in the last window that starts at or before the element.
Copies window_copies(IndexAlgebra& algebra, const Value& fold, const Shape& from, const Index& at) {
  const auto [dim, size, given_step] = fold.as<Windows>();
  const int64_t windows = from[dim];
  const int64_t step = windows == 1 ? size : given_step;
  const Range inside{0, windows - 1};
  const Index latest = algebra.quotient(at, step);
  Copies copies;
  if (size > step && ceil_div(size, step) <= kMostSingleCopies) {
    for (int64_t back = 0; back * step < size; ++back) {
      // Only the earliest window may end before the element.
      const Index ends_before = algebra.at_least(algebra.remainder(at, step) + back * step, size);
      const Index exists = algebra.at_least(algebra.within(latest - back, inside) - ends_before, 1);
      copies.singles.push_back({algebra.clamp(latest - back, inside), exists});
    }
    return copies;
  }
  const Index last = algebra.clamp(latest, inside);
  copies.singles.push_back({last, 1 - algebra.at_least(at - last * step, size)});
  if (size > step) {
    const Index reach = algebra.clamp(at - size + step, {0, fold.shape[dim]});
    const Index first = algebra.quotient(reach, step);
    copies.extra.push_back({first, algebra.clamp(last - first, {0, ceil_div(size, step)})});
  }
  return copies;
}

}  // namespace

Source source_of(IndexAlgebra& algebra, const Graph& graph, Id id, int operand,
                 const Place& place) {
  const Value& value = graph[id];
  const Shape& from = graph[value.operands[operand]].shape;
  if (from.size() == 0) return {};
  if (is_elementwise(value.op) || value.op == Op::check_index) return {place};

  Place source(from.size());
  switch (value.op) {
    case Op::reshape: return {algebra.reshape(place, value.shape, from)};
    case Op::pad: return pad_source(algebra, value.as<Padding>(), from, place);
    case Op::assign_slice:
      return operand == 0 ? Source{place}
                          : assigned_source(algebra, value.as<Slicing>(), from, place);
    case Op::concat: return concat_source(algebra, graph, value, operand, place);
    case Op::random_bits: std::copy_n(place.begin(), from.size(), source.begin()); break;
    case Op::permute:
      for (int dim = 0; dim < rank(from); ++dim)
        source[value.as<Permutation>().order[dim]] = place[dim];
      break;
    case Op::expand:
      for (int dim = 0; dim < rank(from); ++dim) source[dim] = from[dim] == 1 ? 0 : place[dim];
      break;
    case Op::slice: return {place_in_whole(algebra, {value.shape, value.as<Slicing>()}, place)};
    case Op::unfold: {
      const auto [dim, size, step] = value.as<Windows>();
      std::copy(place.begin(), place.end() - 1, source.begin());
      source[dim] = algebra.scaled(place[dim], value.shape[dim], step) +
                    algebra.scaled(place.back(), size, 1);
      break;
    }
    default: fail("this op has no single source");
  }
  return {source};
}

Copies copies_of(IndexAlgebra& algebra, const Graph& graph, Id fold, int dim, const Index& at) {
  const Value& value = graph[fold];
  Copies copies{{{at, 1}}};
  if (value.op == Op::fold_pad) {
    copies = pad_copies(algebra, value, dim, at);
  } else if (dim == value.as<Windows>().dim) {
    copies = window_copies(algebra, value, graph[value.operands[0]].shape, at);
  }
  const auto empty = std::ranges::remove(copies.extra, Index(0), &Copies::Run::count);
  copies.extra.erase(empty.begin(), empty.end());
  return copies;
}

Place place_of_copy(IndexAlgebra& algebra, const Graph& graph, Id fold, const Place& place,
                    Place positions) {
  const Value& value = graph[fold];
  if (value.op == Op::fold_windows) {
    const auto [dim, size, step] = value.as<Windows>();
    positions.push_back(algebra.clamp(place[dim] - positions[dim] * step, {0, size - 1}));
  }
  return positions;
}

Rows::Rows(const Graph& graph, Id reduction)
    : Rows(domain_of(graph, reduction), graph[reduction].as<Reduce>().dims) {
  if (graph[reduction].op == Op::reduce_parts) parts = graph[reduction].shape[0];
}

Rows::Rows(const Shape& whole, DimMask dims) : shape(whole) {
  for (int dim = 0; dim < rank(shape); ++dim) {
    const bool is_reduced = contains(dims, dim);
    kept.push_back(is_reduced ? 1 : shape[dim]);
    reduced.push_back(is_reduced ? shape[dim] : 1);
    if (shape[dim] == 1) continue;
    inner = (along_last == is_reduced ? inner : 1) * shape[dim];
    along_last = is_reduced;
  }
  results = numel(kept);
  length = numel(reduced);
}

Rows::Rows(int64_t row_count, int64_t row_length)
    : shape{row_count, row_length},
      kept{row_count, 1},
      reduced{1, row_length},
      results(row_count),
      length(row_length),
      inner(row_length) {}

Place Rows::place(IndexAlgebra& algebra, const Index& row, const Index& column) const {
  Place place = algebra.unflatten(row, kept);
  const Place along = algebra.unflatten(column, reduced);
  for (size_t dim = 0; dim < place.size(); ++dim) place[dim] = place[dim] + along[dim];
  return place;
}

Index Rows::row_at(IndexAlgebra& algebra, const Place& place) const {
  Place row = place;
  for (int dim = 0; dim < rank(kept); ++dim) {
    if (kept[dim] == 1) row[dim] = 0;
  }
  return algebra.flatten(row, kept);
}

void Footprint::trace(Id id, const Place& place, absl::FunctionRef<bool(Id)> is_stored) {
  if (!seen_.emplace(id, place).second) return;
  if (graph_[id].op == Op::input || is_stored(id)) {
    reads_.push_back({id, algebra_.flatten(place, graph_[id].shape), place});
  } else if (!walks_operands(graph_[id].op)) {
    trace_root(id, place, is_stored);
  }
}

void Footprint::trace_root(Id id, const Place& place, absl::FunctionRef<bool(Id)> is_stored) {
  const Value& value = graph_[id];
  if (is_reduction(value.op)) return trace(value.operands[0], place, is_stored);
  if (value.op == Op::assemble) {
    other_indices_.push_back(assembled_position(algebra_, value, 0, place));
    for (const Id piece : value.operands) trace(piece, place, is_stored);
    return;
  }
  if (is_fold(value.op)) return trace_fold(id, place, is_stored);
  if (leads_kernel(value.op) || value.op == Op::tile_product) {
    for (const Id operand : value.operands) trace(operand, anywhere_in(operand), is_stored);
    return;
  }
  if (value.op == Op::gather || value.op == Op::reduce_range) {
    const int dim = value.op == Op::gather ? value.as<Along>().dim : 1;
    Place source = place;
    source[dim] = anywhere_in(value.operands[0])[dim];
    for (const Id positions : value.operands | std::views::drop(1)) {
      trace(positions, place, is_stored);
    }
    return trace(value.operands[0], source, is_stored);
  }
  if (value.op == Op::store_into) other_indices_.push_back(strided_position(value, place));
  if (value.op == Op::iota || value.op == Op::random_bits) {
    other_indices_.push_back(counted_position(algebra_, graph_, id, place));
  }
  for (size_t operand = 0; operand < value.operands.size(); ++operand) {
    const Source source = source_of(algebra_, graph_, id, static_cast<int>(operand), place);
    other_indices_.insert(other_indices_.end(), source.conditions.begin(), source.conditions.end());
    trace(value.operands[operand], source.place, is_stored);
  }
}

Place Footprint::anywhere_in(Id id) {
  Place place;
  for (const int64_t extent : graph_[id].shape) {
    place.push_back(extent == 1 ? 0 : algebra_.variable({0, extent - 1}));
  }
  return place;
}

void Footprint::trace_fold(Id id, const Place& place, absl::FunctionRef<bool(Id)> is_stored) {
  const Id operand = graph_[id].operands[0];
  std::vector<Place> singles(1);
  Place anywhere;  // Stands for all the extra copies.
  for (int dim = 0; dim < rank(graph_[id].shape); ++dim) {
    const Copies copies = copies_of(algebra_, graph_, id, dim, place[dim]);
    std::vector<Place> longer;
    for (const auto& [position, exists] : copies.singles) {
      other_indices_.push_back(exists);
      for (const Place& single : singles) longer.emplace_back(single).push_back(position);
    }
    singles = std::move(longer);
    for (const Copies::Run& run : copies.extra) other_indices_.push_back(run.count);
    anywhere.push_back(copies.extra.empty()
                           ? copies.singles[0].position
                           : algebra_.variable({0, graph_[operand].shape[dim] - 1}));
  }
  singles.push_back(std::move(anywhere));
  for (const Place& positions : singles) {
    trace(operand, place_of_copy(algebra_, graph_, id, place, positions), is_stored);
  }
}

bool is_repeated(const Graph& graph, Id id, int dim, absl::FunctionRef<bool(Id)> is_stored) {
  const auto is_opaque = [&](Id other) {
    const Op op = graph[other].op;
    return is_stored(other) || (!is_movement(op) && op != Op::check_index && op != Op::cast);
  };
  IndexAlgebra algebra;
  Place place = algebra.any_place(graph[id].shape);
  Footprint one(algebra, graph);
  one.trace(id, place, is_opaque);
  place[dim] = algebra.variable({0, graph[id].shape[dim] - 1});
  Footprint other(algebra, graph);
  other.trace(id, place, is_opaque);
  const auto at = &Footprint::Read::at;
  return std::ranges::equal(one.reads(), other.reads(), {}, at, at) &&
         one.other_indices() == other.other_indices();
}

Index counted_position(IndexAlgebra& algebra, const Graph& graph, Id id, Place place) {
  const Value& value = graph[id];
  if (value.op == Op::random_bits) {
    std::fill_n(place.begin(), graph[value.operands[1]].shape.size(), 0);
  }
  return algebra.flatten(place, value.shape);
}

Index assembled_position(IndexAlgebra& algebra, const Value& whole, int piece, const Place& place) {
  const Window window = whole.as<Pieces>().window(whole.shape, piece);
  return algebra.flatten(place_in_whole(algebra, window, place), whole.shape);
}

Index strided_position(const Value& store, const Place& place) {
  const auto& [first, strides] = store.as<Strided>();
  Index position = first;
  for (size_t dim = 0; dim < strides.size(); ++dim) position = position + place[dim] * strides[dim];
  return position;
}

int64_t buffer_elements(const Value& value) {
  if (value.op != Op::store_into) return value.numel();
  Place last;
  for (const int64_t extent : value.shape) last.push_back(extent - 1);
  return strided_position(value, last).offset + 1;
}

const Shape& domain_of(const Graph& graph, Id id) {
  const Value& value = graph[id];
  if (is_scatter(value.op)) return graph[value.operands.back()].shape;
  return walks_operands(value.op) ? graph[value.operands[0]].shape : value.shape;
}

}  // namespace lazyfuse::ir
