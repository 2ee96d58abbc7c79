#include <algorithm>
#include <bit>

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
    // The mask changes no key, and tells a radix sort which digits are 0.
    const auto mask = std::bit_ceil<uint64_t>(scatter_.shape[1] + 1) - 1;
    const Id keys = apply(Op::bit_and, cast(apply(Op::add, positions, 1), key_dtype()),
                          static_cast<int64_t>(mask));
    const Id order = infer(Op::argsort, {keys}, ir::Runs{1, count, count});
    const Id in_order = gather(positions, order);
    const Id bounds = find_bounds(in_order);

    const int64_t bins = scatter_.shape[1];
    const Id starts = slice(bounds, with_length(bounds, bins), 0);
    const Id ends = slice(bounds, with_length(bounds, bins), bins);
    const Id sorted = gather(scatter_.operands[2], expand(order));
    const Id base = scatter_.operands[0];
    const Id combined = combine(base, reduce_ranges(sorted, starts, ends, in_order));
    return select(expand(infer(Op::less, {starts, ends})), combined, base);
  }

 private:
  static constexpr int kChunkBits = 5;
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
    const Id end_slot = infer(Op::add, {position, size(bins, dtype)});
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
  Id reduce_ranges(Id x, Id starts, Id ends, Id bins = ir::kNone) {
    if (graph_[x].shape[1] <= 2 * kChunk) return reduce_range(x, starts, ends);

    const Id first_chunk = apply(Op::shift_right, apply(Op::add, starts, kChunk - 1), kChunkBits);
    const Id end_chunk = apply(Op::shift_right, ends, kChunkBits);
    // Most ranges hold no whole chunk. One loop takes those, which keeps a warp's threads together.
    const Id head_end = select(infer(Op::less, {first_chunk, end_chunk}),
                               apply(Op::shift_left, first_chunk, kChunkBits), ends);
    const Id tail_start = infer(Op::max, {apply(Op::shift_left, end_chunk, kChunkBits), head_end});
    const Id head = reduce_range(x, starts, head_end);
    const Id tail = reduce_range(x, tail_start, ends);
    const Id chunks = bins == ir::kNone ? reduce_chunks(x) : reduce_chunks_within_bins(x, bins);
    const Id middle = reduce_ranges(chunks, first_chunk, end_chunk);
    return combine(combine(head, tail), middle);
  }

  Id reduce_range(Id x, Id from, Id to) {
    return infer(Op::reduce_range, {x, expand(from), expand(to)}, scatter_.attributes);
  }

  // No range takes a chunk that holds two bins, and most do. Those are left unread.
  Id reduce_chunks_within_bins(Id x, Id bins) {
    const Shape shape = with_length(bins, graph_[x].shape[1] / kChunk);
    const DType dtype = ir::position_dtype(graph_[x].shape[1] + 1);
    const Id is_in_one =
        infer(Op::equal, {slice(bins, shape, 0, kChunk), slice(bins, shape, kChunk - 1, kChunk)});
    const Id number = add(Op::expand, dtype, shape, {add(Op::iota, dtype, {1, shape[1], 1}, {})});
    const Id start = apply(Op::shift_left, number, kChunkBits);
    return reduce_range(x, start, select(is_in_one, apply(Op::add, start, kChunk), start));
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
  Id slice(Id id, const Shape& shape, int64_t start, int64_t step = 1) {
    return add(Op::slice, graph_[id].dtype, shape, {id}, ir::Slicing{{0, start, 0}, {1, step, 1}});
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
