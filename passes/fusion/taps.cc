#include "passes/fusion/taps.h"

#include <algorithm>
#include <cmath>

#include "ir/plan/visits.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Index;
using ir::Range;

void add_scaled(Range& sum, Range term, int64_t scale) {
  sum.low += scale * (scale > 0 ? term.low : term.high);
  sum.high += scale * (scale > 0 ? term.high : term.low);
}

// Bounds on `index - variable`. They are loose unless the index is that variable, shifted, and
// perhaps clamped or reflected at a border.
Range drift_of(const ir::IndexAlgebra& algebra, const Index& index, const Index& variable) {
  const Range own = algebra.range(variable);
  Range drift{index.offset, index.offset};
  int64_t slope = -1;
  for (const ir::Term& term : index.terms) {
    const ir::Atom& atom = algebra.atom(term.atom);
    if (Index(ir::Term{term.atom}) == variable) {
      slope += term.scale;
    } else if (atom.kind == ir::Atom::Kind::clamp && std::abs(term.scale) <= 2) {
      const auto [low, high] = drift_of(algebra, atom.argument, variable);
      add_scaled(drift, {std::min(low, atom.range.high - own.high), std::max(high, atom.range.low)},
                 term.scale);
      slope += term.scale;
    } else {
      add_scaled(drift, atom.range, term.scale);
    }
  }
  add_scaled(drift, own, slope);
  // Both lie inside their tensors, whatever the terms suggest.
  const Range inside = algebra.range(index);
  return {std::max(drift.low, inside.low - own.high), std::min(drift.high, inside.high)};
}

Range wrapped_drift_of(const ir::IndexAlgebra& algebra, Index index, const Index& variable,
                       int64_t extent) {
  const auto turns = std::ranges::remove_if(
      index.terms, [&](const ir::Term& term) { return term.scale % extent == 0; });
  index.terms.erase(turns.begin(), turns.end());
  const auto [low, high] = drift_of(algebra, index, variable);
  const int64_t whole = std::llround(static_cast<double>(low) / static_cast<double>(extent));
  return {low - whole * extent, high - whole * extent};
}

// A domain that is seen as the items of a batch, and the positions that a visit finds from that.
struct Items {
  Items(int64_t count, int64_t elements) : shape{count, elements / count} {}

  // Whether a position in so many elements is the same one for each item, in that item's part.
  // Chains of views share their atoms, so each is looked at once.
  bool keeps_to_item(const Index& position, int64_t elements) {
    const auto has_item = [&](const Index& index) {
      return std::ranges::any_of(index.terms,
                                 [&](ir::Term term) -> bool { return follows_item[term.atom]; });
    };
    for (auto id = static_cast<int>(follows_item.size()); id < algebra.atom_count(); ++id) {
      follows_item.push_back(Index(ir::Term{id}) == place[0] ||
                             has_item(algebra.atom(id).argument));
    }
    return elements % shape[0] == 0 && !has_item(position - place[0] * (elements / shape[0]));
  }

  Shape shape;
  ir::IndexAlgebra algebra;
  ir::Place place = algebra.any_place(shape);
  std::vector<bool> follows_item;  // For each atom.
};

}  // namespace

Shape real_dims(const ir::Graph& graph, const ir::Group& map) {
  Shape best;
  for (const ir::Root& root : map.roots) {
    Shape real;
    for (const int64_t extent : ir::domain_of(graph, root.id)) {
      if (extent != 1) real.push_back(extent);
    }
    if (ir::numel(real) == map.elements && real.size() > best.size()) best = real;
  }
  // Pixels may be flattened, as a convolution's are, while their taps still go by rows.
  constexpr int64_t kShortestRow = 16;
  const int64_t row = ir::merged_dims(graph, map)[-1];
  if (best.size() > 0 && best.size() < ir::kMaxRank && row >= kShortestRow && row < best[-1] &&
      best[-1] % row == 0) {
    best[-1] /= row;
    best.push_back(row);
  }
  return best;
}

std::vector<Tap> taps_of(const ir::Graph& graph, const ir::Group& map, const Shape& shape,
                         absl::FunctionRef<std::optional<Shape>(Id)> shape_of) {
  ir::IndexAlgebra algebra;
  const ir::Place place = algebra.any_place(shape);
  const ir::Footprint footprint = ir::trace_visit(algebra, graph, map, place, shape);

  std::vector<Tap> taps;
  for (const auto& [id, at, read] : footprint.reads()) {
    const std::optional<Shape> source = shape_of(id);
    if (!source) continue;
    Tap& tap = taps.emplace_back(id);
    const ir::Place there = algebra.reshape(read, graph[id].shape, *source);
    for (int dim = 0; dim < ir::rank(shape); ++dim) {
      tap.drifts.push_back({drift_of(algebra, there[dim], place[dim]),
                            wrapped_drift_of(algebra, there[dim], place[dim], (*source)[dim])});
    }
  }
  return taps;
}

std::vector<Id> reads_across_items(const ir::Graph& graph, const ir::Group& map, int64_t count) {
  Items items(count, map.elements);
  const ir::Footprint footprint =
      ir::trace_visit(items.algebra, graph, map, items.place, items.shape);
  std::vector<Id> sources;
  for (const auto& [id, at, there] : footprint.reads()) {
    if (!items.keeps_to_item(at, graph[id].numel())) sources.push_back(id);
  }
  return sources;
}

bool assembles_own_items(const ir::Graph& graph, Id assembled, int64_t count) {
  const Shape& piece = ir::domain_of(graph, assembled);
  Items items(count, ir::numel(piece));
  const ir::Place place = items.algebra.reshape(items.place, items.shape, piece);
  return items.keeps_to_item(ir::assembled_position(items.algebra, graph[assembled], 0, place),
                             graph[assembled].numel());
}

}  // namespace lazyfuse::passes
