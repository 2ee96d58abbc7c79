// Samples images at any points.
#include <algorithm>

#include "frontend/ops/layers/bands.h"
#include "frontend/ops/layers/factors.h"
#include "frontend/ops/layers/windows.h"
#include "frontend/ops/positions.h"
#include "ir/record/indexing.h"
#include "lazyfuse/resampling.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

namespace {

// Where a position outside a dim reads: inside it, or at -1 for nothing.
Expr bordered(const Call& call, const Expr& position, int64_t extent,
              const GridSampleOptions& options) {
  const auto number = [&](int64_t value) { return scalar(static_cast<double>(value), position); };
  const auto modulo = [&](int64_t period) {
    const Expr rest = position % number(std::max<int64_t>(period, 1));
    return where(rest < 0, rest + number(period), rest);
  };
  switch (options.padding) {
    case PadMode::constant:
      return where((position >= 0) & (position < number(extent)), position, -1);
    case PadMode::replicate: return min(max(position, 0), number(extent - 1));
    case PadMode::circular: return modulo(extent);
    case PadMode::reflect: {
      // The mirror stands at the outer pixel's centre, or else at its edge.
      const int64_t period = 2 * (options.align_corners ? extent - 1 : extent);
      const Expr rest = modulo(period);
      return min(rest, number(options.align_corners ? period : period - 1) - rest);
    }
  }
  call.fail(static_cast<int>(options.padding), " is not a PadMode");
}

// Of a point in pixels, so that its mirror image breaks a tie as the point itself does.
Expr unmirrored(const Expr& at, int64_t extent, bool align_corners) {
  const double mirror = align_corners ? 0 : -0.5;
  const int64_t span = std::max<int64_t>(align_corners ? extent - 1 : extent, 1);
  const Expr period = scalar(2 * static_cast<double>(span), at);
  const Expr rest = where(at < mirror, mirror - at, at - mirror) % period;
  return where(2 * rest < period, rest, period - rest) + mirror;
}

// The elements of one dim that count for each point.
struct Taps {
  Exprs positions;
  Exprs weights;  // None for the nearest element.
};

// Of coordinates from -1 to 1.
Taps taps_along(const Call& call, const Expr& coordinates, int64_t extent,
                const GridSampleOptions& options) {
  constexpr double kFarthest = 0x1p40;
  const auto size = static_cast<double>(extent);
  Expr at = options.align_corners ? (coordinates + 1) * scalar((size - 1) / 2, coordinates)
                                  : ((coordinates + 1) * scalar(size, coordinates) - 1) * 0.5;
  if (options.padding == PadMode::reflect) at = unmirrored(at, extent, options.align_corners);
  const int radius = radius_of(call, options.mode);
  if (radius == 1 &&
      (options.padding == PadMode::reflect || options.padding == PadMode::replicate)) {
    // As in PyTorch, a point on the outer pixel's centre has the slope of those beyond it.
    at = where((at > 0) & (at < scalar(size - 1, at)), at, detach(at));
  }
  const Expr whole = apply(radius == 0 ? Op::round : Op::floor, detach(at));
  const DType dtype = ir::position_dtype(4 * extent);
  const double limit = dtype == int32 ? 0x1p30 : kFarthest;
  const Expr first = cast(min(max(whole, -limit), limit), dtype);
  if (radius == 0) return {{bordered(call, first, extent, options)}, {}};

  const Expr past = at - whole;
  Taps taps;
  for (int step = 1 - radius; step <= radius; ++step) {
    taps.positions.push_back(bordered(call, first + step, extent, options));
    // Not abs(), whose slope is 0 where a point lies on a pixel.
    const Expr distance = step > 0 ? step - past : past - step;
    taps.weights.push_back(weight_at(radius == 1 ? Filter::triangle : Filter::cubic, distance));
  }
  return taps;
}

// From [batch, channels, pixels], at positions of [batch, 1, points]. Each tap is a gather of its
// own, so that a point's taps share their arithmetic, but their gradient is one scatter.
Exprs gather_taps(const Expr& planes, const Exprs& positions) {
  const auto in_each_channel = [rows = replace_last(planes->shape, 1)](const Expr& each) {
    return broadcast(each, replace_last(rows, 0, {each->shape[2]}));
  };
  Exprs taps;
  for (const Expr& each : positions)
    taps.push_back(gather(detach(planes), 2, in_each_channel(each)));
  if (!is_traced(planes)) return taps;

  for (Expr& tap : taps) tap = untraced_copy(tap);
  Step step{.operands = {planes}, .results = {taps.begin(), taps.end()}};
  step.rule = [=](const Pullback& at) {
    std::vector<Expr> targets;
    std::vector<Expr> terms;
    for (size_t tap = 0; tap < positions.size(); ++tap) {
      if (!at.cotangents[tap].defined()) continue;
      targets.push_back(positions[tap]);
      terms.push_back(broadcast(at.cotangents[tap], at.y()->shape));
    }
    const auto joined = [](const std::vector<Expr>& parts) {
      return concat(parts, 2, [](const ir::NodeRef& /*recorded*/) {});
    };
    return Exprs{
        scatter(Op::add, zeros_like(at.x()), 2, in_each_channel(joined(targets)), joined(terms))};
  };
  note(std::move(step));
  return taps;
}

// Each run of neighbours becomes its weighted sum.
Exprs blended(const Exprs& taps, const Exprs& weights) {
  Exprs sums;
  for (size_t tap = 0; tap < taps.size(); ++tap) {
    const Expr term = taps[tap] * broadcast(weights[tap % weights.size()], taps[tap]->shape);
    if (tap % weights.size() == 0) {
      sums.push_back(term);
    } else {
      sums.back() = sums.back() + term;
    }
  }
  return sums;
}

}  // namespace

Tensor grid_sample(In x, In grid, GridSampleOptions options) {
  Call call("grid_sample", x);
  const Expr given = call.take(x);
  const Expr points = call.take(grid);
  const Shape extents = extents_of(call, given);
  const int axes = ir::rank(extents);
  const int64_t batch = given->shape[0];
  const int64_t channels = given->shape[1];
  call.require(
      points.ndim() == given.ndim() && points->shape[0] == batch && points->shape[-1] == axes,
      "images of shape ", given->shape, " need a grid of ", given.ndim(), " dims that starts with ",
      batch, " and ends with ", axes, ", not shape ", points->shape);
  call.require(ir::is_float(points->dtype), "the grid must be floats, not ", points);
  const int radius = radius_of(call, options.mode);
  const DType dtype = radius == 0 ? given->dtype : floating(given->dtype);
  const DType wide = given->dtype == float64 ? float64 : widened(points->dtype);

  const Shape places(points->shape | std::views::drop(1) | std::views::take(axes));
  const int64_t count = ir::numel(places);
  const Shape shape = call.checked(replace_last({batch, channels}, 0, places));
  if (ir::numel(shape) == 0) return Call::finish(literal(0, dtype, given->device, shape));

  const DType position_dtype = ir::position_dtype(ir::numel(extents));
  Exprs positions;
  std::vector<Exprs> weights;
  for (int axis = 0; axis < axes; ++axis) {
    Window column(points->shape);
    column.narrow(axes + 1, axes - 1 - axis, 1);  // A point's first coordinate is of the last dim.
    const Expr coordinates = reshape(cast(slice(points, column), wide), {batch, 1, count});
    Taps taps = taps_along(call, coordinates, extents[axis], options);
    for (Expr& each : taps.positions) each = cast(each, position_dtype);
    Exprs nested;
    for (const Expr& outer : positions) {
      for (const Expr& inner : taps.positions) {
        nested.push_back(nested_position(outer, inner, extents[axis]));
      }
    }
    positions = axis == 0 ? taps.positions : nested;
    if (radius > 0) weights.push_back(taps.weights);
  }
  call.checked({batch, channels, std::ssize(positions), count});

  const Expr planes = reshape(given, {batch, channels, ir::numel(extents)});
  Exprs taps = gather_taps(radius == 0 ? planes : cast(planes, wide), positions);
  for (const Exprs& of_axis : weights | std::views::reverse) taps = blended(taps, of_axis);
  return Call::finish(cast(reshape(taps[0], shape), dtype));
}

}  // namespace lazyfuse
