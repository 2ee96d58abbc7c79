#include "passes/rewrites/unroll/unroll.h"

#include <optional>

#include "passes/rewrites/formula.h"
#include "passes/rewrites/unroll/network.h"
#include "passes/rewrites/unroll/pieces.h"
#include "passes/rewrites/unroll/short_axes.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Op;
using ir::Pieces;
using ir::Value;
using ir::Window;

// The lowest and the highest position of a window along a dim.
std::pair<int64_t, int64_t> ends_of(const Window& window, int dim) {
  const int64_t first = window.slicing.starts[dim];
  const int64_t last = first + (window.shape[dim] - 1) * window.slicing.steps[dim];
  return {std::min(first, last), std::max(first, last)};
}

// The piece that holds all of a window, if one does. The window is then of that piece.
std::optional<int> narrow_to_piece(const Pieces& pieces, const Shape& whole, Window& window) {
  int64_t piece = 0;
  Window inside = window;
  for (int dim = 0; dim < ir::rank(whole); ++dim) {
    const int64_t count = pieces.counts[dim];
    const int64_t start = window.slicing.starts[dim];
    const int64_t step = window.slicing.steps[dim];
    if (ir::contains(pieces.interleaved, dim)) {
      if (window.shape[dim] > 1 && step % count != 0) return std::nullopt;
      piece = piece * count + start % count;
      inside.slicing.set(dim, start / count, window.shape[dim], step / count);
    } else {
      const int64_t band = whole[dim] / count;
      const auto [low, high] = ends_of(window, dim);
      if (low / band != high / band) return std::nullopt;
      piece = piece * count + start / band;
      inside.slicing.starts[dim] = start % band;
    }
  }
  window = inside;
  return static_cast<int>(piece);
}

// Ids are the old graph's wherever they come with a window, and otherwise the new one's.
class Unroller {
 public:
  Unroller(const ir::Graph& old, std::vector<Unrolling> found)
      : old_(old), found_(std::move(found)), wholes_(old.size()), pieces_(old.size()) {}

  Id replace(GraphBuilder& graph, Id id, const Value& value) {
    graph_ = &graph;
    const auto& [pieces, terms, is_assembled] = found_[id];
    const bool takes_terms = terms.count() > 1;
    wholes_[id] = value.op == Op::slice ? slice_part(id, Window(value.shape)) : graph.add(value);
    if (pieces.count() == 1 && !takes_terms) return wholes_[id];

    ir::Ids made;
    if (value.op == Op::argsort) made = sorted_pieces(id);
    while (std::ssize(made) < pieces.count()) {
      const auto piece = static_cast<int>(made.size());
      made.push_back(computed_part(id, piece, pieces.window(value.shape, piece)));
    }
    if (pieces.count() == 1) return wholes_[id] = made[0];
    pieces_[id] = made;
    return wholes_[id] =
               is_assembled ? graph.infer(Op::assemble, value, made, pieces) : wholes_[id];
  }

 private:
  Id slice(Id id, const Window& window) {
    const Value whole = (*graph_)[id];
    if (whole.shape == window.shape && window.slicing == Window(whole.shape).slicing) return id;
    return graph_->add(Op::slice, whole, window.shape, {id}, window.slicing);
  }

  // Of a value that has been replaced already.
  Id part(Id id, Window window) {
    if (ir::rank(old_[id].shape) == 0) return wholes_[id];
    if (!pieces_[id].empty()) {
      const std::optional<int> piece = narrow_to_piece(found_[id].pieces, old_[id].shape, window);
      if (piece) return slice(pieces_[id][*piece], window);
    }
    return slice(wholes_[id], window);
  }

  // One piece of a value, made of parts of its operands where its op allows.
  Id computed_part(Id id, int piece, const Window& window) {
    Value value = old_[id];
    value.piece = static_cast<uint8_t>(piece + 1);
    std::optional<Id> made;
    switch (value.op) {
      case Op::reduce: return reduced_part(value, found_[id].terms, window);
      case Op::slice: return slice_part(id, window);
      case Op::expand: return expanded_part(id, window);
      case Op::permute: return permuted_part(id, window);
      case Op::reshape: made = reshaped_part(id, piece, window); break;
      case Op::concat: made = concat_part(id, window); break;
      case Op::gather: made = gathered_part(id, window); break;
      case Op::pad: made = pad_part(id, window); break;
      default:
        if (ir::is_elementwise(value.op) && value.op != Op::store_into) {
          ir::Ids operands;
          for (const Id operand : value.operands) operands.push_back(part(operand, window));
          return graph_->add(value.op, value, window.shape, operands);
        }
    }
    return made ? *made : slice(wholes_[id], window);
  }

  Id slice_part(Id id, const Window& window) {
    const auto& [starts, steps] = old_[id].as<ir::Slicing>();
    Window source = window;
    for (int dim = 0; dim < ir::rank(window.shape); ++dim) {
      source.slicing.set(dim, starts[dim] + window.slicing.starts[dim] * steps[dim],
                         window.shape[dim], window.slicing.steps[dim] * steps[dim]);
    }
    return part(old_[id].operands[0], source);
  }

  Id expand(Id id, const Shape& shape) {
    const Value once = (*graph_)[id];
    return once.shape == shape ? id : graph_->add(Op::expand, once, shape, {id});
  }

  Id expanded_part(Id id, const Window& window) {
    const Id operand = old_[id].operands[0];
    Window source = window;
    for (int dim = 0; dim < ir::rank(window.shape); ++dim) {
      if (old_[operand].shape[dim] == 1) source.narrow(dim, 0, 1);
    }
    return expand(part(operand, source), window.shape);
  }

  Id permuted_part(Id id, const Window& window) {
    const Value& value = old_[id];
    Window source = window;
    for (int dim = 0; dim < ir::rank(window.shape); ++dim) {
      source.narrow(value.as<ir::Permutation>().order[dim], window.slicing.starts[dim],
                    window.shape[dim], window.slicing.steps[dim]);
    }
    return graph_->infer(Op::permute, value, {part(value.operands[0], source)}, value.attributes);
  }

  // Pieces are numbered in the order of memory, which a reshape keeps.
  std::optional<Id> reshaped_part(Id id, int piece, const Window& window) {
    Value value = old_[id];
    value.piece = static_cast<uint8_t>(piece + 1);
    const Id operand = value.operands[0];
    const Shape& from = old_[operand].shape;
    const Pieces& own = found_[id].pieces;
    Pieces source = found_[operand].pieces;
    if (source.count() != own.count() || reshaped(source, from, value.shape) != own) {
      source = reshaped(own, value.shape, from);
    }
    if (source.count() != own.count()) return std::nullopt;
    return graph_->add(Op::reshape, value, window.shape,
                       {part(operand, source.window(from, piece))});
  }

  std::optional<Id> concat_part(Id id, Window window) {
    const Value& value = old_[id];
    const int dim = value.as<ir::Along>().dim;
    for (const Id operand : value.operands) {
      const auto [low, high] = ends_of(window, dim);
      if (low >= 0 && high < old_[operand].shape[dim]) return part(operand, window);
      window.slicing.starts[dim] -= old_[operand].shape[dim];
    }
    return std::nullopt;
  }

  std::optional<Id> pad_part(Id id, Window window) {
    const Value& value = old_[id];
    const auto& [border, before, after] = value.as<ir::Padding>();
    bool is_inside = true;
    for (int dim = 0; dim < ir::rank(window.shape); ++dim) {
      window.slicing.starts[dim] -= before[dim];
      const auto [low, high] = ends_of(window, dim);
      const int64_t extent = old_[value.operands[0]].shape[dim];
      if (border == ir::Border::constant && (high < 0 || low >= extent)) {
        const Shape ones(std::vector<int64_t>(window.shape.size(), 1));
        return expand(graph_->add(Op::reshape, value, ones, {wholes_[value.operands[1]]}),
                      window.shape);
      }
      is_inside = is_inside && low >= 0 && high < extent;
    }
    return is_inside ? std::optional(part(value.operands[0], window)) : std::nullopt;
  }

  // A position picks one of the source's pieces, if they are its elements along that dim.
  std::optional<Id> gathered_part(Id id, const Window& window) {
    const Value& value = old_[id];
    const int dim = value.as<ir::Along>().dim;
    const Id source = value.operands[0];
    const Id positions = part(value.operands[1], window);
    const int64_t extent = old_[source].shape[dim];
    Window line = window;
    if (window.shape[dim] > 1 || pieces_[source].empty() ||
        found_[source].pieces.counts[dim] != extent) {
      if (pieces_[value.operands[1]].empty()) return std::nullopt;
      line.narrow(dim, 0, extent);
      return graph_->infer(Op::gather, value, {part(source, line), positions}, value.attributes);
    }
    Formula formula(*graph_, value);
    const Id position = formula.cast(positions, int32);
    Id picked = formula.number(0, value.dtype);
    for (int64_t at = 0; at < extent; ++at) {
      line.narrow(dim, at, 1);
      picked = formula.select(formula.apply(Op::equal, position, at), part(source, line), picked);
    }
    return picked;
  }

  ir::Ids sorted_pieces(Id id) {
    const Id operand = old_[id].operands[0];
    const Pieces& terms = found_[id].terms;
    ir::Ids keys;
    for (int piece = 0; piece < terms.count(); ++piece) {
      keys.push_back(part(operand, terms.window(old_[operand].shape, piece)));
    }
    ir::Ids positions = sort_by_network(*graph_, old_[id], keys);
    positions.resize(found_[id].pieces.count());
    return positions;
  }

  // Combines the pieces that lie along the reduced dims, and then reduces what is left of those.
  Id reduced_part(const Value& value, const Pieces& terms, const Window& window) {
    const Id operand = value.operands[0];
    const auto [combine, dims] = value.as<ir::Reduce>();
    Id total = ir::kNone;
    for (int piece = 0; piece < terms.count(); ++piece) {
      const Window term = terms.window(old_[operand].shape, piece);
      const auto is_here = [&](int dim) {
        return ir::contains(dims, dim) || term.slicing.starts[dim] == window.slicing.starts[dim];
      };
      if (!std::ranges::all_of(std::views::iota(0, ir::rank(window.shape)), is_here)) continue;
      const Id next = part(operand, term);
      total = total == ir::kNone ? next : graph_->infer(combine, value, {total, next});
    }
    return graph_->infer(Op::reduce, value, {total}, value.attributes);
  }

  const ir::Graph& old_;
  std::vector<Unrolling> found_;
  GraphBuilder* graph_ = nullptr;
  std::vector<Id> wholes_;
  std::vector<ir::Ids> pieces_;
};

}  // namespace

void unroll_short_axes(ir::Plan& plan, const ir::Target& target) {
  std::vector<Unrolling> found = find_short_axes(plan.graph, target);
  if (found.empty()) return;
  Unroller unroller(plan.graph, std::move(found));
  rewrite(plan, [&](GraphBuilder& graph, Id id, const Value& value) {
    return unroller.replace(graph, id, value);
  });
}

}  // namespace lazyfuse::passes
