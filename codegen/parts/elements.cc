#include "codegen/parts/elements.h"

#include <algorithm>
#include <bit>

#include "codegen/parts/division.h"
#include "codegen/parts/philox.h"
#include "codegen/parts/power.h"

namespace lazyfuse::codegen {

using ir::Id;
using ir::Index;
using ir::Op;
using ir::Place;

namespace {

// Whether it is a choice of 0, as a ReLU and a masked gradient are, or a multiple of one.
bool is_often_zero(const ir::Graph& graph, Id id, int depth = 3) {
  const ir::Value& value = graph[id];
  if (value.op == Op::select) {
    return std::ranges::any_of(value.operands, [&](Id choice) {
      return graph[choice].op == Op::literal && graph[choice].as<ir::Literal>().bits == 0;
    });
  }
  const bool keeps_zeros = value.op == Op::mul || value.op == Op::neg || value.op == Op::cast;
  return keeps_zeros && depth > 0 && std::ranges::any_of(value.operands, [&](Id operand) {
           return is_often_zero(graph, operand, depth - 1);
         });
}

}  // namespace

Elements::Elements(const ir::Graph& graph, const ir::Group& group, Builder& builder,
                   ir::IndexAlgebra& algebra, Indexer& indexer)
    : graph_(graph), group_(group), builder_(builder), algebra_(algebra), indexer_(indexer) {
  // Numbers are fetched before any loop, so that each is one parameter and one load.
  for (const Id id : group.values) {
    if (graph[id].op != Op::scalar) continue;
    const auto number = static_cast<uint64_t>(graph[id].as<ir::Numbered>().number);
    results_[id] = builder.parameter(graph[id].dtype, {ir::Argument::Kind::scalar, number});
  }
  for (const Id id : group.reads) {
    if (graph[id].numel() == 1) load(id, 0);
  }
  begin_checks();
}

int Elements::array(Id id, ir::Space space) {
  const auto [entry, is_new] = arrays_.try_emplace(id);
  const ir::Argument argument{ir::Argument::Kind::buffer, static_cast<uint64_t>(id)};
  if (is_new) entry->second = builder_.global_array(space, graph_[id].dtype, argument);
  return entry->second;
}

Val Elements::load(Id id, const Index& position) {
  return loaded_.get({id, position}, [&] {
    if (const std::optional<Val> shifted = load_by_neighbour(id, position)) return *shifted;
    if (const std::optional<Val> picked = load_interleaved(id, position)) return *picked;
    return indexer_.load(array(id, ir::Space::input), position);
  });
}

// A GPU loads a vector that is not aligned lane by lane. One that is a single element off, as in a
// stencil, is its neighbour and one more element, if that neighbour is at hand or aligned.
std::optional<Val> Elements::load_by_neighbour(Id id, const Index& position) {
  const int lanes = indexer_.misaligned_lanes(position);
  if (lanes <= 2) return std::nullopt;
  // Smaller elements are loaded by whole words.
  const bool takes_aligned = graph_[id].numel() % lanes == 0 && element_size(graph_[id].dtype) >= 4;
  for (const int step : {1, -1}) {
    const bool is_aligned = takes_aligned && indexer_.aligned_start(position - step, lanes);
    if (!is_aligned && !loaded_.has({id, position - step})) continue;
    const Val neighbour = load(id, position - step);
    const Val outer = load(id, indexer_.stride_of(position).start + (step == 1 ? lanes - 1 : 0));
    std::vector<Val> shifted;
    for (int lane = step; lane < lanes + step; ++lane) {
      shifted.push_back(0 <= lane && lane < lanes ? extract(neighbour, lane) : outer);
    }
    return builder_.pack(shifted);
  }
  return std::nullopt;
}

// Lanes that lie a few elements apart, as the x of some points do, are picked from whole vectors.
// The y and z then need the same ones.
std::optional<Val> Elements::load_interleaved(Id id, const Index& position) {
  const auto [lanes, step, start] = indexer_.stride_of(position);
  if (step < 2 || step > ir::kMostInterleaved) return std::nullopt;
  const int64_t phase = (start.offset % step + step) % step;
  // A program also runs on windows that lie a multiple of 64 bytes further, where a step of 3 has
  // another phase. A walk over the whole buffer leaves no room for that.
  const bool keeps_phase = std::has_single_bit<uint64_t>(step) || spans_buffer(id, position, step);
  const bool is_tiled =
      keeps_phase && graph_[id].numel() % step == 0 && algebra_.is_multiple(start - phase, step);
  const Index first = is_tiled ? start - phase : start;
  if (indexer_.misaligned_lanes(first + indexer_.lane(lanes)) > 0) return std::nullopt;

  // Otherwise the buffer may end at the last lane, and so must the last vector.
  const int64_t last_vector = (step - 1) * (is_tiled ? lanes : lanes - 1);
  if (indexer_.misaligned_lanes(first + last_vector + indexer_.lane(lanes)) > 0)
    return std::nullopt;
  std::vector<Val> picked;
  for (int lane = 0; lane < lanes; ++lane) {
    const int64_t at = (start - first).offset + lane * step;
    const int64_t vector = std::min(at / lanes * lanes, last_vector);
    const Val loaded = load(id, first + vector + indexer_.lane(lanes));
    picked.push_back(extract(loaded, static_cast<int>(at - vector)));
  }
  return builder_.pack(picked);
}

// Whether it comes within `margin` of both ends. Only a sum of variables takes all of its range.
bool Elements::spans_buffer(Id id, const Index& position, int64_t margin) const {
  const auto is_variable = [&](ir::Term term) {
    return algebra_.atom(term.atom).kind == ir::Atom::Kind::variable;
  };
  const auto [low, high] = algebra_.range(position);
  return std::ranges::all_of(position.terms, is_variable) && low < margin &&
         high >= graph_[id].numel() - margin;
}

void Elements::prefetch(Id id, Val position) {
  const auto from = static_cast<uint64_t>(array(id, ir::Space::input));
  builder_.emit({ir::Code::prefetch, {}, {position.reg}, from});
}

void Elements::store(Id id, const Index& position, Val value) {
  const ir::Value& stored = graph_[id];
  const Index at = stored.op == Op::store_into
                       ? ir::strided_position(stored, algebra_.unflatten(position, stored.shape))
                       : position;
  indexer_.store(array(id, result_space_), at, value);
}

std::vector<Indexer::Element> Elements::pieces_at(Id id, const Place& place) {
  const ir::Value& whole = graph_[id];
  std::vector<Indexer::Element> pieces;
  for (int piece = 0; std::cmp_less(piece, whole.operands.size()); ++piece) {
    pieces.push_back(
        {ir::assembled_position(algebra_, whole, piece, place), at(whole.operands[piece], place)});
  }
  return pieces;
}

void Elements::store(Id id, std::vector<Indexer::Element> pieces) {
  indexer_.store(array(id, result_space_), std::move(pieces));
}

Val Elements::at(Id id, const Place& place) {
  if (std::ranges::binary_search(group_.reads, id)) {
    return load(id, algebra_.flatten(place, graph_[id].shape));
  }
  const Op op = graph_[id].op;
  if (op == Op::scalar || ir::is_reduction(op) || ir::leads_kernel(op)) return results_.at(id);
  return computed_.get({id, place}, [&] { return compute(id, place); });
}

Val Elements::operand(Id id, int position, const Place& place) {
  return at(graph_[id].operands[position], source_of(algebra_, graph_, id, position, place).place);
}

Val Elements::compute(Id id, const Place& place) {
  const ir::Value& value = graph_[id];
  if (const auto source = sources_.find(id); source != sources_.end()) return source->second(place);
  if (ir::is_elementwise(value.op) && value.op != Op::store_into) {
    std::vector<Val> operands(value.operands.size());
    for (int i = 0; i < ir::arity(value.op); ++i) operands[i] = operand(id, i, place);
    if (value.dtype == float32 && builder_.threads() > 1) {
      if (value.op == Op::div && operands[0].lanes() > 2 && operands[1].lanes() == 1)
        return divide_by_scalar(operands[0], operands[1]);
      if (value.op == Op::div && is_often_zero(graph_, value.operands[0]))
        return divide_past_zeros(operands[0], operands[1]);
      if (value.op == Op::sqrt && is_often_zero(graph_, value.operands[0]))
        return root_past_zeros(operands[0]);
    }
    if (value.op == Op::pow) return power(operands[0], operands[1]);
    return builder_.compute(value.op, value.dtype, operands);
  }
  switch (value.op) {
    case Op::literal: return builder_.constant(value.dtype, value.as<ir::Literal>().bits);
    case Op::iota: return cast(indexer_.emit(algebra_.flatten(place, value.shape)), value.dtype);
    case Op::random_bits: {
      const Val key = operand(id, 0, place);
      const Val offset = operand(id, 1, place);
      return random_bits(indexer_, counted_position(algebra_, graph_, id, place), key, offset);
    }
    case Op::pad: return overlay(id, 0, place);
    case Op::concat: return concat(id, place);
    case Op::assign_slice: return overlay(id, 1, place);
    case Op::check_index: return check_index(id, place);
    case Op::gather: return gather(id, place);
    case Op::reduce_range: return reduce_range(id, place);
    case Op::fold_pad:
    case Op::fold_windows: return fold(id, place, {}, true);
    case Op::tile_product: ir::fail("a tile product is read outside its nest's tile");
    default: return operand(id, 0, place);
  }
}

// Operand `top` where it covers the place, and elsewhere the other of the two.
Val Elements::overlay(Id id, int top, const Place& place) {
  const ir::Source source = source_of(algebra_, graph_, id, top, place);
  if (std::ranges::count(source.conditions, 0) > 0) return operand(id, 1 - top, place);
  const Id patch = graph_[id].operands[top];
  const std::optional<Val> is_inside = indexer_.holds(source.conditions);
  // Most places miss a small patch, so they do not compute it. And those far from a band of the
  // first dim would read all of it from memory again.
  const bool is_band =
      ir::rank(graph_[id].shape) > 1 && graph_[patch].shape[0] == 1 && graph_[id].shape[0] > 1;
  if (is_inside && is_inside->lanes() == 1 &&
      (is_band || (takes_work(patch) && ir::is_small_patch(graph_[patch], graph_[id])))) {
    const Val result = builder_.variable(splat(operand(id, 1 - top, place), lanes_of(place)));
    builder_.when(is_inside, [&] { builder_.assign(result, at(patch, source.place)); });
    return builder_.read(result);
  }
  const Val inside = at(patch, source.place);
  return is_inside ? select(*is_inside, inside, operand(id, 1 - top, place)) : inside;
}

// Whether it is more than a view of memory or of one number.
bool Elements::takes_work(Id id) const {
  const ir::Value& value = graph_[id];
  if (std::ranges::binary_search(group_.reads, id) || sources_.contains(id) ||
      value.operands.empty())
    return false;
  return ir::does_work(value.op) || takes_work(value.operands[0]);
}

int Elements::lanes_of(const Place& place) {
  for (const Index& coordinate : place) {
    if (algebra_.is_per_lane(coordinate)) return indexer_.emit(coordinate).lanes();
  }
  return 1;
}

Val Elements::concat(Id id, const Place& place) {
  const ir::Value& value = graph_[id];
  const Val result = builder_.variable(splat(builder_.constant(value.dtype, 0), lanes_of(place)));
  for (int i = 0; std::cmp_less(i, value.operands.size()); ++i) {
    const ir::Source source = source_of(algebra_, graph_, id, i, place);
    if (source.conditions[0] == 0) continue;
    const auto part = [&] { return at(value.operands[i], source.place); };
    const std::optional<Val> is_inside = indexer_.holds(source.conditions);
    if (!is_inside) return part();
    if (is_inside->lanes() == 1) {
      builder_.when(is_inside, [&] { builder_.assign(result, part()); });
    } else {
      const Val inside = part();
      builder_.assign(result, select(*is_inside, inside, builder_.read(result)));
    }
  }
  return builder_.read(result);
}

// One loop over all the runs, so that the operand is written out once.
void Elements::add_runs(Val sum, std::span<const ir::Copies::Run> runs, int64_t extent,
                        absl::FunctionRef<Val(const Index&)> copy_at) {
  Index count;
  for (const ir::Copies::Run& run : runs) {
    if (algebra_.is_per_lane(run.count) || (runs.size() > 1 && algebra_.is_per_lane(run.start))) {
      throw NotVectorisable();
    }
    count = count + run.count;
  }
  const Val end = indexer_.emit(count);
  builder_.loop(builder_.number(0), end, 1, [&](Val step) {
    Index position;
    if (runs.size() == 1) {
      const ir::Range steps{0, algebra_.range(count).high - 1};
      position = algebra_.known(runs[0].start + indexer_.variable(step, steps), {0, extent - 1});
    } else {
      Val at = step + indexer_.emit(runs[0].start);
      for (size_t i = 1; i < runs.size(); ++i) {
        step = step - indexer_.emit(runs[i - 1].count);
        const Val in_this_run = step + indexer_.emit(runs[i].start);
        at = select(step < 0, at, in_this_run);
      }
      position = indexer_.variable(at, {0, extent - 1});
    }
    const Val copy = copy_at(position);
    builder_.assign(sum, builder_.read(sum) + copy);
  });
}

// Sums the copies along the dims that `positions` lacks. A copy that is single along every dim
// stays outside all loops, where it shares its loads and arithmetic with the rest of the kernel.
Val Elements::fold(Id id, const Place& place, Place positions, bool is_main) {
  const ir::Value& value = graph_[id];
  const int dim = static_cast<int>(positions.size());
  if (dim == ir::rank(value.shape)) {
    return at(value.operands[0], place_of_copy(algebra_, graph_, id, place, positions));
  }
  const auto copy_at = [&](const Index& position, bool stays_main) {
    Place next = positions;
    next.push_back(position);
    return fold(id, place, next, stays_main);
  };

  const ir::Copies copies = copies_of(algebra_, graph_, id, dim, place[dim]);
  std::vector<ir::Copies::Run> runs(copies.extra.begin(), copies.extra.end());
  std::optional<Val> so_far;
  const Val zero = builder_.constant(value.dtype, 0);
  for (const auto& [position, exists] : copies.singles) {
    if (!is_main && !runs.empty() && !algebra_.is_per_lane(place[dim])) {
      runs.insert(runs.begin(), {position, exists});
    } else if (exists != 0) {
      const Val copy = copy_at(position, is_main);
      const Val more = so_far ? *so_far + copy : copy;
      const std::optional<Val> has_copy = indexer_.holds({exists});
      so_far = has_copy ? select(*has_copy, more, so_far.value_or(zero)) : more;
    }
  }
  const Val first = so_far.value_or(zero);
  if (runs.empty()) return first;

  const Val sum = builder_.variable(splat(first, lanes_of(place)));
  add_runs(sum, runs, graph_[value.operands[0]].shape[dim],
           [&](const Index& position) { return copy_at(position, false); });
  return builder_.read(sum);
}

}  // namespace lazyfuse::codegen
