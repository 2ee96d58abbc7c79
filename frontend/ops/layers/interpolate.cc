// Resizes images one dim at a time.
#include <algorithm>

#include "frontend/ops/layers/bands.h"
#include "frontend/ops/layers/factors.h"
#include "frontend/ops/layers/windows.h"
#include "lazyfuse/resampling.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

namespace {

Expr resized(const Call& call, const Expr& x, int dim, int64_t to,
             const InterpolateOptions& options) {
  const int64_t from = x->shape[dim];
  const int radius = radius_of(call, options.mode);
  if (to == from) return x;
  if (from == 1 || (radius == 0 && to % from == 0)) return repeated(x, dim, to / from);
  if (radius == 0 || (to == 1 && options.align_corners)) {
    return weighted_sums(call, x, dim, {from, to, to, from, 0, {1 - to, 0}});
  }

  // Positions count in halves, since a pixel's centre lies half a step from its edge.
  const int corners = options.align_corners ? 1 : 0;
  Band band{from, to, 2 * (to - corners), 2 * (from - corners), from - to, {}};
  band.unit = options.antialias ? std::max(band.source_step, band.result_step) : band.source_step;
  band.support = {1 - radius * band.unit, radius * band.unit - 1};
  band.filter = radius == 1         ? Filter::triangle
                : options.antialias ? Filter::soft_cubic
                                    : Filter::cubic;
  if (options.antialias) return weighted_means(call, x, dim, band);

  ir::Padding border = ir::Padding::none(ir::Border::replicate, x.ndim());
  border.set(dim, radius, radius);
  band.sources += 2 * int64_t{radius};
  band.shift = (options.align_corners ? 0 : band.shift) + radius * band.source_step;
  return weighted_sums(call, pad(x, border), dim, band);
}

}  // namespace

Tensor interpolate(In x, Shape size, InterpolateOptions options) {
  Call call("interpolate", x);
  const Expr given = call.take(x);
  const Shape from = extents_of(call, given);
  const Shape to = per_axis(call, "size", size, ir::rank(from), 1);
  call.checked(replace_last(given->shape, from.size(), to));
  const bool is_nearest = radius_of(call, options.mode) == 0;
  call.require(!is_nearest || (!options.align_corners && !options.antialias),
               "align_corners and antialias need the linear or the cubic mode");

  // Along the last dim each element is fetched by itself, so that goes where the image is smaller.
  const bool grows = to[-1] > from[-1];
  Expr y = is_nearest ? given : to_compute(given);
  for (int step = 0; step < ir::rank(from); ++step) {
    const int axis = grows ? ir::rank(from) - 1 - step : step;
    y = resized(call, y, 2 + axis, to[axis], options);
  }
  return Call::finish(is_nearest ? y : cast(y, floating(given->dtype)));
}

}  // namespace lazyfuse
