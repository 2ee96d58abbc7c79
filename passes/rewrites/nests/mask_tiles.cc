#include "passes/rewrites/nests/mask_tiles.h"

#include <algorithm>

#include "ir/index/access.h"
#include "passes/rewrites/products.h"

namespace lazyfuse::passes {

using ir::Id;
using ir::Op;

namespace {

// What an element adds to its tile's count. Each has half of the word.
constexpr int kUncovered = 1;
constexpr int kChanged = 1 << 16;

// The batch, and then the tiles and a tile's side for the rows and for the columns.
Shape split_shape(const Shape& shape) {
  Shape split{shape[0]};
  for (const int dim : {1, 2}) {
    const int64_t side = std::min<int64_t>(shape[dim], ir::kNestTile);
    split.push_back(ir::ceil_div(shape[dim], side));
    split.push_back(side);
  }
  return split;
}

}  // namespace

MaskTiles::MaskTiles(GraphBuilder& graph, const ir::Graph& old, Mask mask,
                     const std::vector<Id>& names)
    : Formula(graph, old[mask.id]),
      mask_(mask),
      given_(names[mask.id]),
      shape_(old[mask.id].shape) {
  for (int dim = 0; dim < ir::rank(shape_); ++dim) {
    if (ir::is_repeated(old, mask.id, dim, [](Id) { return false; })) shape_[dim] = 1;
  }
}

Id MaskTiles::covered() { return apply(Op::equal, apply(Op::bit_and, counts(), kChanged - 1), 0); }

Id MaskTiles::gated(Id masked, Id square) {
  if (mask_.sum != ir::kNone) square = apply(Op::add, square, 0);  // That turns -0 into 0.
  const Id tiles = infer(Op::less_equal, {number(kChanged, int32), counts()});
  const Shape split = split_shape(shape_);
  const Id apart = add(Op::reshape, bool_, {split[0], split[1], 1, split[3], 1}, {tiles});
  const Id whole = add(Op::reshape, bool_, {split[0], split[1] * split[2], split[3] * split[4]},
                       {add(Op::expand, bool_, split, {apart})});
  const Id each = add(Op::slice, bool_, shape_, {whole}, ir::Slicing::whole(3));
  return select(add(Op::expand, bool_, Shape(graph_[masked].shape), {each}), masked, square);
}

// One pass over a mask answers both questions, for the nests that sweep either way.
Id MaskTiles::counts() {
  const ir::Value mask = graph_[given_];
  if (mask.op != Op::permute || !transposes(mask, mask.shape[2], mask.shape[1])) {
    return count_in_tiles(given_, shape_);
  }
  return transposed(graph_, count_in_tiles(mask.operands[0], {shape_[0], shape_[2], shape_[1]}));
}

Id MaskTiles::count_in_tiles(Id mask, const Shape& shape) {
  const Id each = marks(add(Op::slice, graph_[mask].dtype, shape, {mask}, ir::Slicing::whole(3)));
  const Shape split = split_shape(shape);
  ir::Padding padding = ir::Padding::none(ir::Border::constant, 3);
  padding.set(1, 0, split[1] * split[2] - shape[1]);
  padding.set(2, 0, split[3] * split[4] - shape[2]);
  const Id whole = infer(Op::pad, {each, number(0, int32)}, padding);
  const Id tiles = infer(Op::reduce, {add(Op::reshape, int32, split, {whole})},
                         ir::Reduce{Op::add, ir::only(2) | ir::only(4)});
  return add(Op::reshape, int32, {split[0], split[1], split[3]}, {tiles});
}

Id MaskTiles::marks(Id mask) {
  const Id covered = number(kChanged, int32);
  const Id clear = number(kUncovered, int32);
  if (mask_.sum == ir::kNone) {
    return mask_.covers ? select(mask, covered, clear) : select(mask, clear, covered);
  }
  const DType dtype = graph_[mask].dtype;
  const Id lowest = add(Op::literal, dtype, {}, {}, ir::Literal{ir::lowest(dtype)});
  const Id is_covered = infer(Op::equal, {mask, lowest});
  const Id is_clear = apply(Op::equal, bitcast(mask, ir::unsigned_like(dtype)), 0);
  return select(is_covered, covered, select(is_clear, clear, number(kChanged + kUncovered, int32)));
}

}  // namespace lazyfuse::passes
