#include "frontend/ops/positions.h"

#include <algorithm>
#include <utility>

#include "ir/record/indexing.h"

namespace lazyfuse::frontend {

using namespace ir::expr;

namespace {

Expr checked(const Call& call, const Expr& index, int64_t extent, bool negatives_wrap) {
  call.require(ir::is_integer(index->dtype), "indices must be integers, not ", index);
  if (extent == 0 && index->numel() > 0) {
    call.fail<IndexError>("every index is out of range for a dim of extent 0");
  }
  return check_index(index, {std::max<int64_t>(extent, 1), negatives_wrap});
}

}  // namespace

Expr checked_positions(const Call& call, const Expr& index, int64_t extent) {
  return checked(call, index, extent, true);
}

Expr checked_classes(const Call& call, const Expr& classes, int64_t count) {
  return checked(call, classes, count, false);
}

Expr nested_position(const Expr& outer, const Expr& inner, int64_t extent) {
  return where(min(outer, inner) < 0, -1,
               outer * scalar(static_cast<double>(extent), inner) + inner);
}

Shape picked_shape(const Call& call, const Shape& whole, int dim, const Shape& positions) {
  Shape shape(whole | std::views::take(dim));
  for (const int64_t extent : positions) shape.push_back(extent);
  for (const int64_t extent : whole | std::views::drop(dim + 1)) shape.push_back(extent);
  call.checked(shape);
  return shape;
}

Expr pick(const Call& call, const Expr& x, int dim, const Expr& positions) {
  const Shape shape = picked_shape(call, x->shape, dim, positions->shape);
  const Expr lines = reshape(x, around(x->shape, dim));
  const int64_t count = positions->numel();
  const Expr each =
      broadcast(reshape(positions, {1, count, 1}), {lines->shape[0], count, lines->shape[2]});
  return reshape(gather(lines, 1, each), shape);
}

Tensor finish_update(Expr updated) {
  updated.node->is_update = true;
  return Call::finish(std::move(updated));
}

}  // namespace lazyfuse::frontend
