#include "lazyfuse/indexing.h"

#include <algorithm>
#include <ranges>

#include "frontend/call.h"
#include "frontend/ops/positions.h"
#include "ir/record/indexing.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

namespace {

Op op_of(const Call& call, Combine combine) {
  switch (combine) {
    case Combine::assign: return Op::identity;
    case Combine::add: return Op::add;
    case Combine::mul: return Op::mul;
    case Combine::min: return Op::min;
    case Combine::max: return Op::max;
  }
  call.fail(static_cast<int>(combine), " is not a Combine");
}

// As in PyTorch, a 0-d tensor is indexed like a vector of one element.
Expr at_least_1d(const Expr& x) { return x.ndim() == 0 ? flat(x) : x; }

// The positions of a gather or a scatter, one for each element that it moves.
Expr element_positions(const Call& call, const Expr& x, int dim, const Expr& index) {
  const auto fits = [&](int other) {
    return other == dim || index->shape[other] <= x->shape[other];
  };
  call.require(index.ndim() == x.ndim() && std::ranges::all_of(std::views::iota(0, x.ndim()), fits),
               "an index of shape ", index->shape, " does not fit shape ", x->shape,
               " along the dims other than ", dim);
  return checked_positions(call, index, x->shape[dim]);
}

Expr vector_positions(const Call& call, const Expr& x, int dim, const Expr& index) {
  call.require(index.ndim() <= 1, "the index must have at most one dim, but its shape is ",
               index->shape);
  return checked_positions(call, flat(index), x->shape[dim]);
}

// A tensor with the dims that rows of coordinates name merged into its first, and the rows as
// positions along that.
struct Merged {
  Expr x;
  Expr positions;
};

Merged merge_coordinates(const Call& call, const Expr& x, const Expr& indices) {
  call.require(ir::is_integer(indices->dtype), "indices must be integers, not ", indices);
  call.require(indices.ndim() > 0 && indices->shape[-1] <= x.ndim(), "indices of shape ",
               indices->shape, " are not rows of coordinates in shape ", x->shape);
  const int named = static_cast<int>(indices->shape[-1]);
  const Shape rows(indices->shape | std::views::take(indices.ndim() - 1));
  Shape shape{ir::numel(Shape(x->shape | std::views::take(named)))};
  for (const int64_t extent : x->shape | std::views::drop(named)) shape.push_back(extent);

  const DType dtype = ir::position_dtype(shape[0]);
  Expr merged = literal(0, dtype, x->device, rows);
  Window column(indices->shape);
  for (int dim = 0; dim < named; ++dim) {
    column.narrow(indices.ndim() - 1, dim, 1);
    const Expr index = reshape(slice(indices, column), rows);
    const Expr next = cast(checked_positions(call, index, x->shape[dim]), dtype);
    merged = nested_position(merged, next, x->shape[dim]);
  }
  return {reshape(x, call.checked(shape)), merged};
}

// The opposite of `pick`.
Expr put(const Call& call, Op combine, const Expr& x, int dim, const Expr& positions,
         const Expr& values) {
  const Shape shape = picked_shape(call, x->shape, dim, positions->shape);
  call.require_broadcasts(values, shape);
  const Expr lines = reshape(x, around(x->shape, dim));
  Expr line = reshape(positions, {1, positions->numel(), 1});
  if (combine == Op::identity) line = keep_last(line, 1, x->shape[dim]);
  const Shape each{lines->shape[0], positions->numel(), lines->shape[2]};
  const Expr terms = reshape(broadcast(cast(values, x->dtype), shape), each);
  return reshape(scatter(combine, lines, 1, broadcast(line, each), terms), x->shape);
}

Expr crop_or_broadcast(const Call& call, const Expr& values, const Shape& shape) {
  if (values.ndim() == ir::rank(shape) && values->shape != shape &&
      std::ranges::equal(values->shape, shape, std::greater_equal{})) {
    return slice(values, Window(shape));
  }
  call.require_broadcasts(values, shape);
  return broadcast(values, shape);
}

Tensor scatter_elements(const char* op, const In& x, int given_dim, const In& index,
                        const Operand& values, Combine combine) {
  Call call(op, x);
  const Expr old = call.take(x);
  const Expr base = at_least_1d(old);
  const int dim = call.dim(base, given_dim);
  Expr targets = element_positions(call, base, dim, at_least_1d(call.take(index)));
  const Expr terms = crop_or_broadcast(call, call.take(values, old->dtype), targets->shape);
  if (combine == Combine::assign) targets = keep_last(targets, dim, base->shape[dim]);
  return finish_update(
      reshape(scatter(op_of(call, combine), base, dim, targets, terms), old->shape));
}

}  // namespace

Tensor gather(In x, int dim, In index) {
  Call call("gather", x);
  const Expr source = at_least_1d(call.take(x));
  const Expr given = call.take(index);
  dim = call.dim(source, dim);
  const Expr chosen = element_positions(call, source, dim, at_least_1d(given));
  return Call::finish(reshape(gather(source, dim, chosen), given->shape));
}

Tensor index_select(In x, int dim, In index) {
  Call call("index_select", x);
  const Expr source = call.take(x);
  dim = call.dim(source, dim);
  return Call::finish(
      pick(call, source, dim, vector_positions(call, source, dim, call.take(index))));
}

Tensor gather_nd(In x, In indices) {
  Call call("gather_nd", x);
  const Expr source = call.take(x);
  const Merged merged = merge_coordinates(call, source, call.take(indices));
  return Call::finish(pick(call, merged.x, 0, merged.positions));
}

Tensor embedding(In index, In table) {
  Call call("embedding", index);
  const Expr given = call.take(index);
  const Expr rows = call.take(table);
  call.require(rows.ndim() == 2, "the table must be a matrix, but its shape is ", rows->shape);
  return Call::finish(pick(call, rows, 0, checked_positions(call, given, rows->shape[0])));
}

Tensor one_hot(In x, int64_t classes) {
  Call call("one_hot", x);
  const Expr given = call.take(x);
  call.require(classes >= 0, "the number of classes must not be negative, but is ", classes);
  Shape column = given->shape;
  column.push_back(1);
  Shape shape = column;
  shape[-1] = classes;
  const Expr each = positions(call.checked(shape), only(given.ndim()), given->device);
  const Expr wanted = reshape(checked_classes(call, given, classes), column);
  return Call::finish(cast(each == broadcast(cast(wanted, each->dtype), shape), int64));
}

Tensor scatter(In x, int dim, In index, Operand values, Combine combine) {
  return scatter_elements("scatter", x, dim, index, values, combine);
}

Tensor scatter_add(In x, int dim, In index, Operand values) {
  return scatter_elements("scatter_add", x, dim, index, values, Combine::add);
}

Tensor index_add(In x, int dim, In index, In values) {
  Call call("index_add", x);
  const Expr old = call.take(x);
  dim = call.dim(old, dim);
  const Expr targets = vector_positions(call, old, dim, call.take(index));
  return finish_update(put(call, Op::add, old, dim, targets, call.take(values)));
}

Tensor scatter_nd(In x, In indices, In values, Combine combine) {
  Call call("scatter_nd", x);
  const Expr old = call.take(x);
  const Merged merged = merge_coordinates(call, old, call.take(indices));
  const Expr updated =
      put(call, op_of(call, combine), merged.x, 0, merged.positions, call.take(values));
  return finish_update(reshape(updated, old->shape));
}

}  // namespace lazyfuse
