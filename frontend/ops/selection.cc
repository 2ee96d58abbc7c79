// Ops that find positions by the values there.
#include <algorithm>
#include <bit>

#include "frontend/ops/positions.h"
#include "ir/record/indexing.h"
#include "lazyfuse/indexing.h"
#include "lazyfuse/order.h"
#include "lazyfuse/trees.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

namespace {

// In the order of `sort`, where NaN is the largest value.
Expr precedes(const Expr& a, const Expr& b) {
  return ir::is_float(a->dtype) ? (a < b) | (isnan(b) & ~isnan(a)) : a < b;
}

// Where a flat mask holds. Making one evaluates and waits.
struct Marks {
  explicit Marks(const Expr& mask) {
    const Expr each = positions(mask->shape, only(0), mask->device);
    ranks = scan(Op::add, cast(mask, each->dtype), 0) - 1;
    int64_t count = 0;
    if (mask->numel() > 0) {
      const Tensor held = wrap(ranks.node);
      eval(held);
      count = held(-1).item<int64_t>() + 1;
    }
    const Expr room = literal(0, each->dtype, mask->device, {count});
    places = count == 0 ? room : scatter(Op::identity, room, 0, where(mask, ranks, -1), each);
  }

  Expr ranks;  // For each element, that of the latest mark so far.
  Expr places;
};

}  // namespace

// Each step of the search settles one bit of the answer.
Tensor searchsorted(In sorted, In values, SearchOptions options) {
  Call call("searchsorted", sorted);
  const Expr table = detach(call.take(sorted));
  const Expr wanted = detach(call.take(values));
  call.require(table.ndim() > 0, "the sorted tensor needs a dim");
  const auto leading = std::views::take(table.ndim() - 1);
  call.require(
      table.ndim() == 1 || (wanted.ndim() == table.ndim() &&
                            std::ranges::equal(table->shape | leading, wanted->shape | leading)),
      "shapes ", table->shape, " and ", wanted->shape, " differ before their last dim");

  const DType dtype = call.promote(table->dtype, wanted->dtype);
  const int64_t length = table->shape[-1];
  const int64_t rows = ir::numel(Shape(table->shape | leading));
  const Shape shape{rows, table.ndim() == 1 ? wanted->numel() : wanted->shape[-1]};
  const Expr lines = reshape(table, {rows, length});
  const Expr sought = reshape(cast(wanted, dtype), shape);
  Expr passed = literal(0, ir::position_dtype(2 * length), table->device, shape);
  const Expr end = scalar(static_cast<double>(length), passed);
  for (uint64_t step = std::bit_floor<uint64_t>(length); step > 0; step /= 2) {
    const Expr next = passed + static_cast<double>(step);
    const Expr last = cast(gather(lines, 1, min(next, end) - 1), dtype);
    const Expr passes = options.right ? ~precedes(sought, last) : precedes(last, sought);
    passed = where(passes & (next <= end), next, passed);
  }
  return Call::finish(reshape(cast(passed, int64), wanted->shape));
}

Tensor nonzero(In x) {
  Call call("nonzero", x);
  const Expr given = detach(call.take(x));
  const Expr places = cast(Marks(flat(given != 0)).places, int64);
  const Shape shape{places->numel(), given.ndim()};
  Expr coordinates = literal(0, int64, given->device, shape);
  if (ir::numel(shape) == 0) return Call::finish(coordinates);

  const Expr column = positions(shape, only(1), given->device);
  Expr rest = reshape(places, {shape[0], 1});
  for (int dim = given.ndim() - 1; dim >= 0; --dim) {
    const Expr extent = scalar(static_cast<double>(given->shape[dim]), rest);
    coordinates = where(column == dim, broadcast(rest % extent, shape), coordinates);
    rest = rest / extent;
  }
  return Call::finish(coordinates);
}

Tensor masked_select(In x, In mask) {
  Call call("masked_select", x);
  Expr values = call.take(x);
  Expr chosen = call.take(mask);
  call.require(chosen->dtype == bool_, "the mask must be bool, not ", chosen);
  call.broadcast({&values, &chosen});
  const Shape shape = values.ndim() > 0 ? values->shape : chosen->shape;
  const Marks marks(flat(broadcast(chosen, shape)));
  return Call::finish(gather_distinct(flat(broadcast(values, shape)), 0, marks.places));
}

UniqueResult unique(In x) {
  Call call("unique", x);
  const Expr given = detach(call.take(x));
  const Device device = given->device;
  const Tensor all = wrap(flat(given).node);
  const ValuesIndices in_order = sort({all, Access::where(x)});
  eval(in_order);
  const Expr sorted{node_of(in_order.values)};
  const auto shifted = [](const Expr& line, int64_t by, const Expr& fill = {}) {
    return pad(line, {ir::Border::constant, {by}, {-by}}, fill);
  };
  const Expr is_first = positions(sorted->shape, only(0), device) == 0;
  const Marks starts(sorted->numel() == 0 ? is_first : is_first | (sorted != shifted(sorted, 1)));

  const Expr places = cast(starts.places, int64);
  const Expr end = scalar(static_cast<double>(given->numel()), places);
  const Expr counts = places->numel() == 0 ? places : shifted(places, -1, end) - places;
  const Expr inverse = scatter(Op::identity, literal(0, int64, device, sorted->shape), 0,
                               {node_of(in_order.indices)}, cast(starts.ranks, int64));
  return {Call::finish(gather(sorted, 0, places)), Call::finish(reshape(inverse, given->shape)),
          Call::finish(counts)};
}

}  // namespace lazyfuse
