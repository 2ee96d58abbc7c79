#include "frontend/ops/layers/bands.h"

#include <algorithm>

#include "ir/record/indexing.h"

namespace lazyfuse::frontend {

using namespace ir::expr;

namespace {

Band adjoint_of(Band band) {
  std::swap(band.sources, band.results);
  std::swap(band.source_step, band.result_step);
  band.shift = -band.shift;
  band.support = {-band.support.high, -band.support.low};
  return band;
}

int64_t count_taps(const Band& band) {
  return std::min(ir::ceil_div(band.support.count(), band.source_step), band.sources);
}

// Of [outer, sources, inner].
Expr gathered_sums(const Expr& lines, const Band& band) {
  const int64_t taps = count_taps(band);
  const Shape table{taps, band.results};
  const int64_t largest = (band.sources + taps) * band.source_step +
                          band.results * band.result_step + 2 * band.support.count();
  const DType dtype = ir::position_dtype(largest + std::abs(band.shift));
  const auto number = [&](int64_t value) {
    return scalar(ir::from_integer(value, dtype), dtype, lines->device);
  };
  const auto along = [&](int dim) {
    return cast(positions(table, only(dim), lines->device), dtype);
  };

  const Expr centre = along(1) * number(band.result_step) + number(band.shift);
  const Expr lowest = max(centre + number(band.support.low), 0);
  const Expr source = (lowest + number(band.source_step - 1)) / number(band.source_step) + along(0);
  const Expr offset = source * number(band.source_step) - centre;
  const Expr counts = (offset <= number(band.support.high)) & (source < number(band.sources));

  const Shape shape{lines->shape[0], taps * band.results, lines->shape[2]};
  const auto for_each_line = [&](const Expr& each) {
    return broadcast(reshape(each, {shape[1], 1}), shape);
  };
  Expr terms = gather(lines, 1, for_each_line(where(counts, source, -1)));
  if (band.filter != Filter::box) {
    const Expr distance =
        cast(abs(offset), lines->dtype) / scalar(static_cast<double>(band.unit), lines);
    terms = terms * for_each_line(where(counts, weight_at(band.filter, distance), 0));
  }
  if (taps > 1) terms = sum(reshape(terms, {shape[0], taps, band.results, shape[2]}), only(1));
  return reshape(terms, {shape[0], band.results, shape[2]});
}

Expr product_with(const Band& band, const Expr& lines) {
  return with_gradient(gathered_sums(detach(lines), band), lines,
                       [band](const Expr& dy, const Expr&, const Expr& y) {
                         return product_with(adjoint_of(band), broadcast(dy, y->shape));
                       });
}

}  // namespace

Expr weight_at(Filter filter, const Expr& distance) {
  if (filter == Filter::box) return literal(1, distance->dtype, distance->device, distance->shape);
  if (filter == Filter::triangle) return 1 - distance;
  const double slope = filter == Filter::cubic ? -0.75 : -0.5;
  const Expr near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1;
  const Expr far = slope * (distance - 1) * (distance - 2) * (distance - 2);
  return where(distance <= 1, near, far);
}

int radius_of(const Call& call, Interpolation mode) {
  switch (mode) {
    case Interpolation::nearest: return 0;
    case Interpolation::linear: return 1;
    case Interpolation::cubic: return 2;
  }
  call.fail(static_cast<int>(mode), " is not an Interpolation");
}

Expr weighted_sums(const Call& call, const Expr& x, int dim, const Band& band) {
  constexpr int64_t kLongest = 1 << 29;  // The product of two extents, and some sums, fit int64.
  call.require(band.sources <= kLongest && band.results <= kLongest,
               "cannot resample a dim of more than 2^29 elements");
  const Shape lines = around(x->shape, dim);
  for (const Band& each : {band, adjoint_of(band)}) {
    call.checked({lines[0], count_taps(each), each.results, lines[2]});
  }
  Shape shape = x->shape;
  shape[dim] = band.results;
  return reshape(product_with(band, reshape(x, lines)), shape);
}

Expr weighted_means(const Call& call, const Expr& x, int dim, const Band& band) {
  const Expr sums = weighted_sums(call, x, dim, band);
  Shape line(std::vector<int64_t>(x.ndim(), 1));
  line[dim] = band.sources;
  const Expr totals = weighted_sums(call, literal(1, x->dtype, x->device, line), dim, band);
  return sums * broadcast(1 / totals, sums->shape);
}

}  // namespace lazyfuse::frontend
