#include "ir/record/indexing.h"

#include "ir/record/tape.h"

namespace lazyfuse::ir::expr {
namespace {

// The dtype in which a scatter combines. Atomics take no less than 32 bits.
DType accumulator_dtype(DType dtype) {
  if (element_size(dtype) >= 4) return dtype;
  return is_float(dtype) ? float32 : int32;
}

// Extends every dim but one to the extent that it has in `shape`.
Expr extend(const Expr& x, const Shape& shape, int dim, double fill) {
  const Padding none = Padding::none(Border::constant, x.ndim());
  Padding padding = none;
  for (int other = 0; other < x.ndim(); ++other) {
    if (other != dim) padding.set(other, 0, shape[other] - x->shape[other]);
  }
  return padding == none ? x : pad(x, padding, literal(fill, x));
}

}  // namespace

Expr check_index(const Expr& index, int64_t extent, bool negatives_wrap) {
  return record(Op::check_index, {&index}, Bounds{extent, negatives_wrap});
}

Expr gather(const Expr& x, int dim, const Expr& positions) {
  return record(Op::gather, {&x, &positions}, Along{dim});
}

Expr gather_distinct(const Expr& x, int dim, const Expr& positions) {
  if (positions->shape[dim] == 1) return gather(x, dim, positions);  // Its gradient fuses.
  const auto gradient = [dim, positions](const Expr& dy, const Expr& x, const Expr&) {
    return scatter(Op::identity, zeros_like(x), dim, positions, broadcast(dy, positions->shape));
  };
  return with_gradient(gather(detach(x), dim, positions), x, gradient);
}

Expr scatter(Op combine, const Expr& x, int dim, const Expr& positions, const Expr& values) {
  const DType dtype = combine == Op::identity ? x->dtype : accumulator_dtype(x->dtype);
  if (x->dtype == bool_ && combine == Op::add) combine = Op::max;
  const auto lines = [dim](const Expr& each) { return reshape(each, around(each->shape, dim)); };
  const Expr base = lines(cast(x, dtype));
  const Expr targets = lines(extend(positions, x->shape, dim, -1));
  const Expr terms = lines(extend(cast(values, dtype), x->shape, dim, 0));
  const Expr result = record(Op::scatter, {&base, &targets, &terms}, Combining{combine});
  return cast(reshape(result, x->shape), x->dtype);
}

// The largest turn that reaches a position is the same in whatever order the turns are taken.
Expr keep_last(const Expr& positions, int dim, int64_t extent) {
  if (positions->shape[dim] <= 1) return positions;
  const Expr turn = expr::positions(positions->shape, only(dim), positions->device);
  Shape shape = positions->shape;
  shape[dim] = extent;
  const Expr none = literal(0, turn->dtype, turn->device, shape);
  const Expr last_turn = scatter(Op::max, none, dim, positions, turn);
  return where(gather(last_turn, dim, positions) == turn, positions, -1);
}

Expr assign_slice(const Expr& x, const Window& window, const Expr& values) {
  return record(Op::assign_slice, {&x, &values}, window.slicing);
}

}  // namespace lazyfuse::ir::expr
