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

// Converting a large base costs more than sorting a few values.
bool touches_few(const Expr& x, const Expr& positions) {
  constexpr int64_t kFewestElements = 1 << 16;
  return x->numel() >= kFewestElements && 0 < positions->numel() &&
         positions->numel() <= x->numel() / 32;
}

// The same scatter along dim 1, which takes out only the elements that it changes, and puts them
// back. Each run of equal positions combines in the place of its first.
Expr scatter_few(Op combine, const Expr& x, const Expr& targets, const Expr& values) {
  const int64_t count = targets->shape[1];
  const Expr order = argsort(cast(targets + 1, uint64), count, 1);
  const Expr sorted = gather(targets, 1, order);
  Padding shift = Padding::none(Border::constant, 3);
  shift.set(1, 1, -1);
  const Expr is_first = sorted != pad(sorted, shift, literal(-1, sorted));
  const Expr turn = positions(sorted->shape, only(1), x->device);
  const Expr first_turn = scan(Op::max, where(is_first, turn, -1), 1);
  const Expr changed = where(is_first, sorted, -1);
  const Expr combined =
      scatter(combine, gather(x, 1, changed), 1, first_turn, gather(values, 1, order));
  return scatter(Op::identity, x, 1, changed, combined);
}

}  // namespace

Expr check_index(const Expr& index, const Bounds& bounds) {
  return record(Op::check_index, {&index}, bounds);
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
  const Expr targets = lines(extend(positions, x->shape, dim, -1));
  const Expr terms = lines(extend(cast(values, dtype), x->shape, dim, 0));
  if (dtype != x->dtype && touches_few(x, targets)) {
    return reshape(scatter_few(combine, lines(x), targets, terms), x->shape);
  }
  const Expr base = lines(cast(x, dtype));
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
