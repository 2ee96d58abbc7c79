#include "passes/rewrites/scatters.h"

#include <algorithm>

#include "ir/graph/infer_type.h"
#include "ir/index/access.h"
#include "passes/cost_model.h"
#include "passes/rewrite.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Op;
using ir::Value;

// Whether views make every element along a dim the same one.
bool is_repeated(const ir::Graph& graph, Id id, int dim) {
  const auto is_opaque = [&](Id other) {
    const Op op = graph[other].op;
    return !ir::is_movement(op) && op != Op::check_index && op != Op::cast;
  };
  ir::IndexAlgebra algebra;
  ir::Place place;
  for (const int64_t extent : graph[id].shape) place.push_back(algebra.variable({0, extent - 1}));
  ir::Footprint one(algebra, graph);
  one.trace(id, place, is_opaque);
  place[dim] = algebra.variable({0, graph[id].shape[dim] - 1});
  ir::Footprint other(algebra, graph);
  other.trace(id, place, is_opaque);
  const auto at = &ir::Footprint::Read::at;
  return std::ranges::equal(one.reads(), other.reads(), {}, at, at) &&
         one.other_indices() == other.other_indices();
}

Id scatter_by_parts(GraphBuilder& graph, const Value& scatter, int64_t count) {
  const Id parts = graph.add(Op::scatter_parts, scatter, {count, scatter.numel()},
                             {scatter.operands[1], scatter.operands[2]}, scatter.attributes);
  const Id whole =
      graph.infer(Op::reduce, scatter, {parts}, ir::Reduce{scatter.combine(), ir::only(0)});
  const Id shaped = graph.add(Op::reshape, scatter, scatter.shape, {whole});
  return graph.infer(scatter.combine(), scatter, {scatter.operands[0], shaped});
}

// A CPU adds floats to their bins one by one, and then must keep each bin's error too. For scalars
// it is quicker to add in float64, if there are enough of them to repay converting the base.
bool is_better_in_float64(const Value& scatter, const Value& values) {
  constexpr int64_t kShortestVector = 8;
  return scatter.combine() == Op::add && scatter.dtype == float32 &&
         values.shape[1] > std::max(ir::kMostPlainTerms, scatter.shape[1]) &&
         values.shape[2] < kShortestVector;
}

Id scatter_in_float64(GraphBuilder& graph, const Value& scatter) {
  Value wide = scatter;
  wide.dtype = float64;
  for (const int operand : {0, 2}) {
    const Id narrow = scatter.operands[operand];
    wide.operands[operand] = graph.add(Op::cast, wide, graph[narrow].shape, {narrow});
  }
  return graph.add(Op::cast, scatter, scatter.shape, {graph.add(wide)});
}

// Every value here is 3-d, and is sorted, cut and joined along dim 1.
class SortedScatter {
 public:
  SortedScatter(GraphBuilder& graph, const Value& scatter) : graph_(graph), scatter_(scatter) {}

  // The shape of the positions has 1 for each dim along which they only repeat.
  Id build(const Shape& distinct) {
    const Id positions = slice(scatter_.operands[1], distinct, 0);
    const int64_t count = distinct[1];
    const Id keys = cast(apply(Op::add, positions, 1), key_dtype());
    const Id order = infer(Op::argsort, {keys}, ir::Runs{1, count, count});
    const Id bounds = find_bounds(gather(positions, order));

    const int64_t bins = scatter_.shape[1];
    const Id starts = slice(bounds, with_length(bounds, bins), 0);
    const Id ends = slice(bounds, with_length(bounds, bins), bins);
    const Id sorted = gather(scatter_.operands[2], expand(order));
    const Id base = scatter_.operands[0];
    const Id combined = combine(base, reduce_ranges(sorted, starts, ends));
    return select(expand(infer(Op::less, {starts, ends})), combined, base);
  }

 private:
  static constexpr int kChunkBits = 4;
  static constexpr int64_t kChunk = 1 << kChunkBits;

  DType key_dtype() const { return scatter_.shape[1] < UINT32_MAX ? uint32 : uint64; }

  // Where each bin's run of the sorted positions starts, and then where each ends.
  Id find_bounds(Id sorted) {
    const Shape shape = graph_[sorted].shape;
    const int64_t bins = scatter_.shape[1];
    const DType dtype = ir::position_dtype(2 * std::max(bins, shape[1]));
    const Id position = cast(sorted, dtype);
    const Id nowhere = number(-1, dtype);
    const auto differs_from = [&](int64_t offset) {
      const ir::Padding widths{ir::Border::constant, {0, -offset, 0}, {0, offset, 0}};
      const Id neighbour = infer(Op::pad, {position, nowhere}, widths);
      return infer(Op::not_equal, {position, neighbour});
    };
    const Id is_somewhere = infer(Op::less, {nowhere, position});
    const Id is_first = differs_from(-1);
    const Id is_last = infer(Op::bit_and, {differs_from(1), is_somewhere});
    const Id end_slot = apply(Op::add, position, bins);
    const Id targets =
        join({select(is_first, position, nowhere), select(is_last, end_slot, nowhere)});

    const Id iota = add(Op::iota, dtype, {1, shape[1], 1}, {});
    const Id turn = add(Op::expand, dtype, shape, {iota});
    const Id turns = join({turn, apply(Op::add, turn, 1)});
    const Id zeros = add(Op::literal, dtype, with_length(sorted, 2 * bins), {}, ir::Literal{0});
    return infer(Op::scatter, {zeros, targets, turns}, ir::Combining{Op::identity});
  }

  // A range takes its ragged ends from `x`, and the whole chunks between them from the level above,
  // which holds each chunk reduced. So however long it is, a thread reads few elements.
  Id reduce_ranges(Id x, Id starts, Id ends) {
    const auto reduce_range = [&](Id from, Id to) {
      return infer(Op::reduce_range, {x, expand(from), expand(to)}, scatter_.attributes);
    };
    if (graph_[x].shape[1] <= 4 * kChunk) return reduce_range(starts, ends);

    const Id first_chunk = apply(Op::shift_right, apply(Op::add, starts, kChunk - 1), kChunkBits);
    const Id end_chunk = apply(Op::shift_right, ends, kChunkBits);
    const Id head_end = infer(Op::min, {apply(Op::shift_left, first_chunk, kChunkBits), ends});
    const Id tail_start = infer(Op::max, {apply(Op::shift_left, end_chunk, kChunkBits), head_end});
    const Id head = reduce_range(starts, head_end);
    const Id tail = reduce_range(tail_start, ends);
    const Id middle = reduce_ranges(reduce_chunks(x), first_chunk, end_chunk);
    return combine(combine(head, tail), middle);
  }

  Id reduce_chunks(Id x) {
    const Shape shape = with_length(x, graph_[x].shape[1] / kChunk);
    const Id whole = slice(x, with_length(x, shape[1] * kChunk), 0);
    const Id chunks =
        add(Op::reshape, scatter_.dtype, {shape[0], shape[1], kChunk, shape[2]}, {whole});
    const Id reduced = infer(Op::reduce, {chunks}, ir::Reduce{scatter_.combine(), ir::only(2)});
    return add(Op::reshape, scatter_.dtype, shape, {reduced});
  }

  // ---- Shorthands

  Id add(Op op, DType dtype, const Shape& shape, ir::Ids operands,
         const ir::Attributes& attributes = {}) {
    return graph_.add({{op, dtype, shape, attributes}, std::move(operands), scatter_.backward});
  }
  Id infer(Op op, ir::Ids operands, const ir::Attributes& attributes = {}) {
    return graph_.infer(op, scatter_, std::move(operands), attributes);
  }
  Shape with_length(Id id, int64_t length) const {
    Shape shape = graph_[id].shape;
    shape[1] = length;
    return shape;
  }

  Id number(int64_t value, DType dtype) {
    return add(Op::literal, dtype, {}, {}, ir::Literal{ir::from_integer(value, dtype)});
  }

  Id apply(Op op, Id a, int64_t b) { return infer(op, {a, number(b, graph_[a].dtype)}); }
  Id combine(Id a, Id b) { return infer(scatter_.combine(), {a, b}); }
  Id cast(Id id, DType dtype) { return add(Op::cast, dtype, graph_[id].shape, {id}); }

  Id select(Id condition, Id a, Id b) { return infer(Op::select, {condition, a, b}); }
  Id slice(Id id, const Shape& shape, int64_t start) {
    return add(Op::slice, graph_[id].dtype, shape, {id}, ir::Slicing{{0, start, 0}, {1, 1, 1}});
  }

  Id expand(Id id) {
    const Shape shape{scatter_.shape[0], graph_[id].shape[1], scatter_.shape[2]};
    return add(Op::expand, graph_[id].dtype, shape, {id});
  }

  Id gather(Id id, Id positions) { return infer(Op::gather, {id, positions}, ir::Along{1}); }
  Id join(const ir::Ids& two) { return infer(Op::concat, two, ir::Along{1}); }

  GraphBuilder& graph_;
  const Value& scatter_;
};

}  // namespace

void plan_scatters(ir::Plan& plan, const ir::Target& target) {
  const ir::Graph& old = plan.graph;
  if (!contains(old, Op::scatter)) return;
  rewrite(plan, [&](GraphBuilder& graph, Id id, const Value& value) {
    if (value.op != Op::scatter || value.combine() == Op::identity) return graph.add(value);
    const Id positions = old[id].operands[1];
    if (ir::is_integer(value.dtype) && value.combine() != Op::mul) {
      const int64_t parts = parts_for(value, old[positions].numel(), target);
      return parts < 2 ? graph.add(value) : scatter_by_parts(graph, value, parts);
    }
    if (!target.is_gpu()) {
      const bool widens = is_better_in_float64(value, graph[value.operands[2]]);
      return widens ? scatter_in_float64(graph, value) : graph.add(value);
    }

    Shape distinct = old[positions].shape;
    for (const int dim : {0, 2}) {
      if (is_repeated(old, positions, dim)) distinct[dim] = 1;
    }
    return SortedScatter(graph, value).build(distinct);
  });
}

}  // namespace lazyfuse::passes
