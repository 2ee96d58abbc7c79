#include <algorithm>

#include "ir/graph/infer_type.h"
#include "passes/rewrites/formula.h"
#include "passes/rewrites/scatters/methods.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Op;
using ir::Value;

// Every value here is 3-d, and is sorted, cut and joined along dim 1.
class SortedScatter : Formula {
 public:
  SortedScatter(GraphBuilder& graph, const Value& scatter)
      : Formula(graph, scatter), scatter_(scatter) {}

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

  Shape with_length(Id id, int64_t length) const {
    Shape shape = graph_[id].shape;
    shape[1] = length;
    return shape;
  }

  Id combine(Id a, Id b) { return infer(scatter_.combine(), {a, b}); }
  Id slice(Id id, const Shape& shape, int64_t start) {
    return add(Op::slice, graph_[id].dtype, shape, {id}, ir::Slicing{{0, start, 0}, {1, 1, 1}});
  }

  Id expand(Id id) {
    const Shape shape{scatter_.shape[0], graph_[id].shape[1], scatter_.shape[2]};
    return add(Op::expand, graph_[id].dtype, shape, {id});
  }

  Id gather(Id id, Id positions) { return infer(Op::gather, {id, positions}, ir::Along{1}); }
  Id join(const ir::Ids& two) { return infer(Op::concat, two, ir::Along{1}); }

  const Value& scatter_;
};

}  // namespace

Id scatter_by_sorting(GraphBuilder& graph, const Value& scatter, const Shape& distinct) {
  return SortedScatter(graph, scatter).build(distinct);
}

}  // namespace lazyfuse::passes
