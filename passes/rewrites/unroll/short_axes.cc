#include "passes/rewrites/unroll/short_axes.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <ranges>

#include "ir/index/access.h"
#include "ir/index/product.h"
#include "ir/plan/nest.h"
#include "passes/cost_model.h"
#include "passes/rewrites/unroll/pieces.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Op;
using ir::Pieces;
using ir::Value;

bool only_moves(Op op) { return ir::is_movement(op) || ir::is_fold(op) || op == Op::cast; }

// Whether unroll.cc makes its pieces of its operands' pieces. Those of any other op are slices.
bool passes_pieces_on(Op op) {
  if (op == Op::store_into || op == Op::unfold || op == Op::assign_slice) return false;
  return ir::is_elementwise(op) || ir::is_movement(op);
}

// The elements of the last dims that a broadcast treats alike, and that so walk as one.
int64_t last_run(const Shape& from, const Shape& to) {
  const int last = ir::last_real_dim(to);
  int64_t run = 1;
  for (int dim = last; dim >= 0 && (to[dim] == 1 || (from[dim] == 1) == (from[last] == 1)); --dim) {
    run *= to[dim];
  }
  return run;
}

// What is known of a value from those before it.
struct Origin {
  Pieces pieces{};                 // They need not divide its dims: a crop may follow.
  int64_t source_elements = 0;     // Of the largest tensor in memory that it is computed from.
  bool takes_work = false;         // It is more than views and casts of those.
  bool follows_short_sum = false;  // Or any other reduction that is unrolled.
  bool is_folded = false;          // Its pieces are those of a fold.
  int rounds = 0;                  // So many concats in a row have computed its pieces.
};

class ShortAxes {
 public:
  ShortAxes(const ir::Graph& graph, const ir::Target& target)
      : graph_(graph),
        target_(target),
        is_nested_(ir::find_nested(graph)),
        origins_(graph.size()),
        found_(graph.size()) {}

  std::vector<Unrolling> find() && {
    bool has_pieces = false;
    for (Id id = 0; id < graph_.size(); ++id) {
      trace(id);
      found_[id].pieces = even(origins_[id].pieces, graph_[id].shape);
      has_pieces = has_pieces || found_[id].pieces.count() > 1 || found_[id].terms.count() > 1;
    }
    if (!has_pieces) return {};
    assemble_what_is_stored();
    spread_to_operands();
    return std::move(found_);
  }

 private:
  // Into how many of its elements each of its sources' goes: several, for pairs or windows.
  int64_t repeats(Id id) const {
    return graph_[id].numel() / std::max<int64_t>(origins_[id].source_elements, 1);
  }

  bool is_short(Id id, const Shape& shape, int dim) const {
    return shape[dim] <=
           longest_unrolled_axis(dim == ir::last_real_dim(shape), repeats(id), target_);
  }

  // ---- Forward: where pieces start, and what follows from them

  void trace(Id id) {
    const Value& value = graph_[id];
    Origin& origin = origins_[id];
    origin.pieces = Pieces::one(ir::rank(value.shape));
    if (value.op == Op::input || ir::leads_kernel(value.op) || is_nested_[id]) {
      origin.source_elements = value.numel();
      if (value.op == Op::argsort) trace_sort(id);
      return;
    }
    origin.takes_work = ir::does_work(value.op) && value.op != Op::cast && !ir::is_splice(value.op);
    for (const Id operand : value.operands) {
      const Origin& earlier = origins_[operand];
      origin.source_elements = std::max(origin.source_elements, earlier.source_elements);
      origin.takes_work = origin.takes_work || earlier.takes_work;
      origin.follows_short_sum = origin.follows_short_sum || earlier.follows_short_sum;
      if (const Id last = ends_rounds(value, operand); last != ir::kNone) {
        found_[last].is_assembled = true;
        continue;
      }
      if (earlier.pieces.count() == 1) continue;
      origin.rounds = std::max(origin.rounds, earlier.rounds);
      if (earlier.is_folded && !only_moves(value.op)) {
        // A fold's pieces would spread over all the gradients that follow, so it is stored.
        found_[operand].is_assembled = can_assemble(operand, found_[operand].pieces);
        continue;
      }
      origin.is_folded = origin.is_folded || earlier.is_folded;
      merge(origin.pieces, value.shape,
            across(value, earlier.pieces, graph_[operand].shape, value.shape, Toward::result));
    }
    if (value.op == Op::reduce) return trace_reduction(id);
    if (pays_to_unroll(value, target_)) start_pieces(id);
  }

  // Each pass of a fast transform takes the last one's concat apart in another way, and joins the
  // halves anew. That doubles its pieces, so after two rounds they are stored. So they are where a
  // reader would lose them. Gives the value to store.
  Id ends_rounds(const Value& reader, Id operand) const {
    constexpr int kMostRounds = 2;
    if ((reader.op != Op::slice && reader.op != Op::gather) || operand != reader.operands[0])
      return ir::kNone;
    Id source = operand;
    while (graph_[source].op == Op::reshape) source = graph_[source].operands[0];
    const int rounds = origins_[source].rounds;
    const Pieces& own = found_[source].pieces;
    if (rounds == 0 || !can_assemble(source, own)) return ir::kNone;

    const Pieces& pieces = origins_[operand].pieces;
    const Shape& shape = graph_[operand].shape;
    const bool is_concat = graph_[source].op == Op::concat;
    const int64_t whole = graph_[source].numel();
    bool ends = false;
    if (reader.op == Op::gather) {
      const int dim = reader.as<ir::Along>().dim;
      ends = is_concat && pieces.counts[dim] < shape[dim] && reader.numel() >= whole;
    } else if (cuts_across(reader, pieces, shape) || pieces.count() < own.count()) {
      ends = rounds >= kMostRounds || (is_concat && 2 * reader.numel() <= whole);
    } else if (across(reader, pieces, shape, reader.shape, Toward::result) == pieces) {
      ends = rounds >= kMostRounds && is_concat && 2 * reader.numel() <= whole;
    }
    return ends ? source : ir::kNone;
  }

  void start_pieces(Id id) {
    const Value& value = graph_[id];
    const Shape& shape = value.shape;
    Pieces& pieces = origins_[id].pieces;
    if (value.op == Op::unfold) {
      // If not all taps fit, it keeps those along the last axis, whose loads overlap.
      if (shape[-1] <= kMostPieces && pieces.count() * shape[-1] > kMostPieces &&
          value.as<ir::Windows>().step == 1) {
        pieces = Pieces::one(ir::rank(shape));
      }
      cut(pieces, shape, ir::rank(shape) - 1, shape[-1]);
    } else if (value.op == Op::fold_windows) {
      const auto [dim, size, step] = value.as<ir::Windows>();
      // Elements a step apart lie in their windows alike. Neighbours need gathers, and loops of
      // different lengths if the windows overlap.
      if (step > 1 && step <= ir::kMostInterleaved && (size > step || !target_.is_gpu())) {
        cut(pieces, shape, dim, step, true);
        origins_[id].is_folded = true;
      }
    } else if (value.op == Op::expand) {
      start_at_broadcast(id);
    } else if (value.op == Op::concat || value.op == Op::pad) {
      start_at_splice(id);
    }
  }

  // A short reduction's result goes back to its terms. And a CPU's vector would gather wherever a
  // short last dim is broadcast, or the dim before it.
  void start_at_broadcast(Id id) {
    const Shape& shape = graph_[id].shape;
    const Id operand = graph_[id].operands[0];
    const Shape& from = graph_[operand].shape;
    if (graph_[operand].numel() == 1) return;
    for (int dim = 0; dim < ir::rank(shape); ++dim) {
      if (origins_[operand].follows_short_sum && from[dim] == 1 && is_short(operand, shape, dim)) {
        cut(origins_[id].pieces, shape, dim, shape[dim]);
      }
    }
    if (!target_.is_gpu() && last_run(from, shape) < kLongCpuRow)
      cut_short_last_dims(origins_[id].pieces, shape);
  }

  // Until the last dim that is left fills a vector.
  static void cut_short_last_dims(Pieces& pieces, const Shape& shape) {
    for (int dim = ir::rank(shape) - 1; dim > 0; --dim) {
      if (shape[dim] <= kLongestCpuAxis && shape[dim] != kShortestCpuRow)
        cut(pieces, shape, dim, shape[dim]);
      if (pieces.counts[dim] != shape[dim]) return;
    }
  }

  // Where operands meet at multiples of one extent, as in a `cat` of halves or in its gradient.
  void start_at_splice(Id id) {
    const Value& value = graph_[id];
    const Shape& first = graph_[value.operands[0]].shape;
    int dim = ir::rank(first) - 1;
    while (dim > 0 && first[dim] == value.shape[dim]) --dim;
    if (ir::numel(first) / first[dim] != value.numel() / value.shape[dim]) return;

    int64_t band = value.shape[dim];
    if (value.op == Op::pad) {
      const auto& [border, before, after] = value.as<ir::Padding>();
      if (border != ir::Border::constant || before[dim] < 0 || after[dim] < 0) return;
      band = std::gcd(band, std::gcd(before[dim], after[dim]));
    } else {
      for (const Id operand : value.operands) band = std::gcd(band, graph_[operand].shape[dim]);
    }
    // A branch for a whole row costs nothing, so there pieces only help to share work.
    const bool is_last = dim == ir::last_real_dim(value.shape);
    Origin& origin = origins_[id];
    int64_t most = is_last && band == 1 ? ir::kMaxConcat : kMostBands;
    if (const int64_t narrow = is_last && origin.takes_work ? narrow_band(value, dim) : 0) {
      band = narrow;
      most = kMostPieces;
    }
    const int64_t count = value.shape[dim] / band;
    if (count > most || !(is_last || origin.takes_work)) return;
    const int64_t within = origin.rounds > 0 ? bands_of_operands(value, dim) : 1;
    const bool keeps_bands = band % within == 0 && count * within <= ir::kMaxConcat;
    cut(origin.pieces, value.shape, dim, keeps_bands ? count * within : count);
    if (value.op == Op::concat && origin.takes_work) ++origin.rounds;
  }

  // The extent of a `cat`'s parts, if they are alike and so narrow that a vector or a warp would
  // compute many for each element; or else 0. A long `cat` is a concat of concats. A GPU stores
  // many single elements too far apart to gain.
  int64_t narrow_band(const Value& concat, int dim) const {
    if (concat.op != Op::concat) return 0;
    const auto band_of = [&](Id operand) {
      const bool is_nested = graph_[operand].op == Op::concat;
      return graph_[operand].shape[dim] / (is_nested ? found_[operand].pieces.counts[dim] : 1);
    };
    const auto [least, most] =
        std::ranges::minmax(concat.operands | std::views::transform(band_of));
    if (least != most || most >= kNarrowBand || (most == 1 && target_.is_gpu())) return 0;
    const int64_t count = concat.shape[dim] / most;
    return count > kMostBands && count <= kMostPieces ? most : 0;
  }

  // That the first has along a dim, if it is as long as any other.
  int64_t bands_of_operands(const Value& splice, int dim) const {
    const Id first = splice.operands[0];
    const Pieces& pieces = found_[first].pieces;
    const bool are_alike = graph_[first].numel() * std::ssize(splice.operands) == splice.numel();
    return are_alike && !ir::contains(pieces.interleaved, dim) ? pieces.counts[dim] : 1;
  }

  void trace_reduction(Id id) {
    const Id operand = graph_[id].operands[0];
    const Shape& shape = graph_[operand].shape;
    const ir::DimMask dims = graph_[id].as<ir::Reduce>().dims;
    const ir::Rows rows(graph_, id);
    Pieces terms =
        origins_[operand].is_folded ? Pieces::one(ir::rank(shape)) : found_[operand].pieces;
    if (pays_to_unroll(graph_[operand], target_)) {
      const int last = ir::last_real_dim(shape);
      for (int dim = 0; dim <= last; ++dim) {
        const bool is_summed = ir::contains(dims, dim) && rows.length <= kMostPieces;
        const bool is_kept_last = !rows.along_last && dim == last && rows.inner < kShortestCpuRow;
        // Neighbouring threads of a column kernel would read whole rows apart.
        const bool is_spread = is_kept_last && rows.inner <= ir::kMostInterleaved &&
                               rows.length > kMostPieces && rows.results > rows.length;
        if (is_spread || ((is_summed || is_kept_last) && is_short(operand, shape, dim))) {
          cut(terms, shape, dim, shape[dim]);
        }
      }
    }

    if (terms.count() > 1 && rows.length <= kMostPieces) cut_short_last_dims(terms, shape);

    Origin& origin = origins_[id];
    origin.pieces = only_where(terms, shape, [&](int dim) { return !ir::contains(dims, dim); });
    if (origin.pieces.count() > ir::kMaxConcat)
      terms = origin.pieces = Pieces::one(ir::rank(shape));
    origin.follows_short_sum =
        terms.count() > 1 && terms.count() == origin.pieces.count() * rows.length;
    if (origin.follows_short_sum) {
      origin.source_elements = ir::ceil_div(origin.source_elements, rows.length);
    } else {
      origin.source_elements = graph_[id].numel();
      origin.takes_work = false;
    }
    found_[id].terms = terms;
    found_[id].is_assembled = origin.pieces.count() > 1;
  }

  // A network of comparisons sorts a few keys that fit in a word with their positions.
  void trace_sort(Id id) {
    const Value& keys = graph_[graph_[id].operands[0]];
    const auto [dim, length, kept] = graph_[id].as<ir::Runs>();
    if (length != keys.shape[dim] || length > kMostPieces) return;
    if (keys.dtype == uint64 || !pays_to_unroll(keys, target_)) return;
    found_[id].terms = Pieces::one(ir::rank(keys.shape));
    cut(found_[id].terms, keys.shape, dim, length);
    cut(origins_[id].pieces, graph_[id].shape, dim, kept);
    found_[id].is_assembled = can_assemble(id, origins_[id].pieces);
  }

  // ---- Backward

  // Many pieces that take turns spread a warp's stores, which only a plain copy would notice.
  bool can_assemble(Id id, const Pieces& pieces) const {
    const Value& value = graph_[id];
    if (pieces.count() < 2 || value.op == Op::store_into) return false;
    if (pieces.count() > ir::kMaxConcat && origins_[id].rounds == 0) return false;
    const bool is_copy = ir::is_kind<ir::OpKind::view>(value.op) && !origins_[id].takes_work;
    return !is_copy || interleaving(pieces, value.shape) <= ir::kMostInterleaved;
  }

  // Anything else that needs a value whole computes it as it was written.
  void assemble_what_is_stored() {
    const auto assemble = [&](Id id) {
      if (can_assemble(id, found_[id].pieces)) found_[id].is_assembled = true;
    };
    for (Id id : graph_.outputs) {
      while (graph_[id].op == Op::reshape) id = graph_[id].operands[0];
      assemble(id);
    }
    // A product stores its costly factors anyway. A CPU's scatter of narrow rows would gather.
    for (const Value& value : graph_.values) {
      const bool is_cpu_scatter =
          value.op == Op::scatter && !target_.is_gpu() && value.shape[2] < kShortestCpuRow;
      for (Id id : value.operands) {
        if (value.op == Op::library_call) assemble(id);
        if (!ir::is_tiled_product(value.op) && !is_cpu_scatter) continue;
        while (ir::is_kind<ir::OpKind::view>(graph_[id].op) || widens(graph_, id))
          id = graph_[id].operands[0];
        if (origins_[id].takes_work &&
            (is_cpu_scatter || repeats(id) < 2 || origins_[id].rounds > 0))
          assemble(id);
      }
    }
  }

  Pieces wanted_of(Id id, Id operand) const {
    if (found_[id].terms.count() > 1) return found_[id].terms;
    const Shape& shape = graph_[operand].shape;
    return even(across(graph_[id], found_[id].pieces, graph_[id].shape, shape, Toward::operand),
                shape);
  }

  // A value gets the pieces that all its users want, so that none is computed in two forms.
  void spread_to_operands() {
    std::vector<std::optional<Pieces>> wanted(graph_.size());
    std::vector<bool> is_needed_whole(graph_.size());
    for (const Id output : graph_.outputs) is_needed_whole[output] = true;
    for (Id id = graph_.size() - 1; id >= 0; --id) {
      const Value& value = graph_[id];
      Unrolling& found = found_[id];
      const bool passes_on = passes_pieces_on(value.op);
      // A view costs nothing in either form.
      const bool is_free = !is_needed_whole[id] || ir::is_movement(value.op);
      if (passes_on && is_free && wanted[id] && found.pieces.count() == 1)
        found.pieces = *wanted[id];

      const bool takes_pieces = found.terms.count() > 1 || (passes_on && found.pieces.count() > 1);
      const bool takes_whole =
          !takes_pieces || (passes_on && is_needed_whole[id] && !found.is_assembled);
      for (const Id operand : value.operands) {
        if (takes_whole) is_needed_whole[operand] = true;
        if (!takes_pieces || graph_[operand].numel() == 1) continue;
        const Pieces pieces = wanted_of(id, operand);
        if (!wanted[operand]) wanted[operand] = pieces;
        if (*wanted[operand] != pieces) is_needed_whole[operand] = true;
      }
    }
  }

  const ir::Graph& graph_;
  const ir::Target& target_;
  const std::vector<bool> is_nested_;
  std::vector<Origin> origins_;
  std::vector<Unrolling> found_;
};

}  // namespace

std::vector<Unrolling> find_short_axes(const ir::Graph& graph, const ir::Target& target) {
  return ShortAxes(graph, target).find();
}

}  // namespace lazyfuse::passes
