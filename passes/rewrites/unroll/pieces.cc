#include "passes/rewrites/unroll/pieces.h"

#include <algorithm>

#include "passes/cost_model.h"

namespace lazyfuse::passes {

using ir::Op;
using ir::Pieces;
using ir::Value;

namespace {

// From one side of an op that keeps its dims in place to the other. A dim whose extent changes
// stays unrolled if it is still short, and its elements still take turns.
Pieces carried(const Pieces& pieces, const Shape& from, const Shape& to, bool shifts) {
  Pieces result = Pieces::one(ir::rank(to));
  for (int dim = 0; dim < std::min(ir::rank(from), ir::rank(to)); ++dim) {
    const int64_t count = pieces.counts[dim];
    const bool is_interleaved = ir::contains(pieces.interleaved, dim);
    if (from[dim] == to[dim] || (shifts && is_interleaved)) {
      cut(result, to, dim, count, is_interleaved);
    } else if (shifts && count > 1 && count == from[dim] && to[dim] <= kMostBands) {
      cut(result, to, dim, to[dim]);
    }
  }
  return result;
}

bool shifts(const Value& value) {
  if (value.op == Op::slice) {
    return std::ranges::all_of(value.as<ir::Slicing>().steps,
                               [](int64_t step) { return step < 2; });
  }
  return ir::is_splice(value.op) || value.op == Op::fold_pad;
}

}  // namespace

void cut(Pieces& pieces, const Shape& shape, int dim, int64_t count, bool is_interleaved) {
  if (count < 2 || count > shape[dim] || (pieces.counts[dim] > 1 && count < shape[dim])) return;
  if (pieces.count() / pieces.counts[dim] * count > kMostPieces) return;
  pieces.counts[dim] = count;
  pieces.interleaved &= ~ir::only(dim);
  if (is_interleaved && count < shape[dim]) pieces.interleaved |= ir::only(dim);
}

void merge(Pieces& pieces, const Shape& shape, const Pieces& more) {
  for (int dim = 0; dim < std::ssize(more.counts); ++dim) {
    cut(pieces, shape, dim, more.counts[dim], ir::contains(more.interleaved, dim));
  }
}

Pieces only_where(const Pieces& pieces, const Shape& shape,
                  absl::FunctionRef<bool(int dim)> keeps) {
  Pieces kept = Pieces::one(ir::rank(shape));
  for (int dim = 0; dim < ir::rank(shape); ++dim) {
    if (!keeps(dim) || shape[dim] % pieces.counts[dim] != 0) continue;
    cut(kept, shape, dim, pieces.counts[dim], ir::contains(pieces.interleaved, dim));
  }
  return kept;
}

Pieces even(const Pieces& pieces, const Shape& shape) {
  return only_where(pieces, shape, [](int /*dim*/) { return true; });
}

Pieces across(const Value& value, const Pieces& pieces, const Shape& from, const Shape& to,
              Toward side) {
  if (value.op == Op::reshape) return reshaped(even(pieces, from), from, to);
  if (value.op != Op::permute) return carried(pieces, from, to, shifts(value));
  Pieces result = Pieces::one(ir::rank(to));
  for (int dim = 0; dim < ir::rank(to); ++dim) {
    int source = value.as<ir::Permutation>().order[dim];
    int target = dim;
    if (side == Toward::operand) std::swap(source, target);
    cut(result, to, target, pieces.counts[source], ir::contains(pieces.interleaved, source));
  }
  return result;
}

bool cuts_across(const Value& slice, const Pieces& pieces, const Shape& from) {
  const auto& [starts, steps] = slice.as<ir::Slicing>();
  for (int dim = 0; dim < ir::rank(from); ++dim) {
    if (pieces.counts[dim] == 1 || ir::contains(pieces.interleaved, dim)) continue;
    const int64_t band = from[dim] / pieces.counts[dim];
    const int64_t last = starts[dim] + (slice.shape[dim] - 1) * steps[dim];
    const bool takes_whole_bands =
        band == 1 || (steps[dim] == 1 && starts[dim] % band == 0 && slice.shape[dim] % band == 0);
    if (!takes_whole_bands && starts[dim] / band != last / band) return true;
  }
  return false;
}

int64_t interleaving(const Pieces& pieces, const Shape& shape) {
  int64_t count = 1;
  for (int dim = ir::rank(shape) - 1; dim >= 0; --dim) {
    if (pieces.counts[dim] == shape[dim]) {
      count *= shape[dim];
    } else {
      return count * (ir::contains(pieces.interleaved, dim) ? pieces.counts[dim] : 1);
    }
  }
  return count;
}

// In flat memory, a cut is a run of elements that belongs to each of its pieces in turn.
Pieces reshaped(const Pieces& pieces, const Shape& from, const Shape& to) {
  Pieces result = Pieces::one(ir::rank(to));
  for (int dim = 0; dim < ir::rank(to); ++dim) {
    const int64_t stride = ir::Lines(to, dim).inner;
    const int64_t span = stride * to[dim];
    int64_t inside = 1;  // The pieces of all the cuts that fall in this dim.
    for (int source = 0; source < ir::rank(from); ++source) {
      const int64_t count = pieces.counts[source];
      if (count == 1 || to[dim] % count != 0) continue;
      const int64_t run = ir::Lines(from, source).inner *
                          (ir::contains(pieces.interleaved, source) ? 1 : from[source] / count);
      if (run % stride != 0 || span % (run * count) != 0) continue;
      inside *= count;
      if (run == stride || run * count == span) cut(result, to, dim, count, run == stride);
    }
    if (inside == to[dim]) cut(result, to, dim, inside);
  }
  return result;
}

}  // namespace lazyfuse::passes
