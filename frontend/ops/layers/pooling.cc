// Pools, as reductions of windows.
#include <algorithm>

#include "frontend/ops/formulas.h"
#include "frontend/ops/layers/bands.h"
#include "frontend/ops/layers/factors.h"
#include "frontend/ops/layers/windows.h"
#include "lazyfuse/products.h"
#include "lazyfuse/reductions.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

namespace {

Expr take_images(Call& call, const In& x, int axes) {
  Expr images = call.take(x);
  require_images(call, images, axes);
  call.require(ir::numel(last_dims(images->shape, axes)) > 0, "the images of shape ", images->shape,
               " are empty");
  return images;
}

Sliding sliding_of(const Call& call, int axes, const Shape& window, const PoolOptions& options) {
  const Shape size = per_axis(call, "window", window, axes, 1);
  const Sliding sliding{
      size, options.stride.size() == 0 ? size : per_axis(call, "stride", options.stride, axes, 1),
      per_axis(call, "padding", options.padding, axes, 0),
      per_axis(call, "dilation", options.dilation, axes, 1), options.ceil_mode};
  for (int axis = 0; axis < axes; ++axis) {
    call.require(2 * sliding.padding[axis] <= size[axis], "the padding ", options.padding,
                 " is more than half the window ", window);
  }
  return sliding;
}

// Windows that overlap much are pooled along one axis after the other, which takes the sum of their
// sides and not the product. The last axis comes first, so that a tie goes to the same element.
std::vector<Sliding> passes_of(const Sliding& sliding) {
  constexpr double kFewestOverlaps = 25;
  double overlaps = 1;
  for (int axis = 0; axis < sliding.axes(); ++axis) {
    overlaps *= static_cast<double>(sliding.size[axis]) / static_cast<double>(sliding.stride[axis]);
  }
  if (overlaps < kFewestOverlaps) return {sliding};
  std::vector<Sliding> passes;
  for (int axis = sliding.axes() - 1; axis >= 0; --axis) {
    Sliding& pass = passes.emplace_back(sliding);
    for (int other = 0; other < sliding.axes(); ++other) {
      if (other == axis) continue;
      pass.size[other] = pass.stride[other] = pass.dilation[other] = 1;
      pass.padding[other] = 0;
    }
  }
  return passes;
}

// One number for each window, as images like `x`.
Expr as_images(const Expr& pooled, const Expr& x, int axes) {
  return reshape(pooled, replace_last(x->shape, axes, last_dims(pooled->shape, axes)));
}

// A replicated border repeats only elements of the same window, and keeps their order. That does
// not hold for a window with gaps.
Tensor max_pool(const char* op, int axes, const In& x, const Shape& window,
                const PoolOptions& options) {
  Call call(op, x);
  Expr images = take_images(call, x, axes);
  for (const Sliding& sliding : passes_of(sliding_of(call, axes, window, options))) {
    const Expr all = std::ranges::max(sliding.dilation) == 1
                         ? windows(call, images, sliding, ir::Border::replicate)
                         : windows(call, images, sliding, ir::Border::constant,
                                   scalar(ir::neutral_element(Op::max, images->dtype),
                                          images->dtype, images->device));
    const Tensor largest = max_with_indices({wrap(all.node), Access::where(x)}, 1).values;
    images = as_images({node_of(largest)}, images, axes);
  }
  return Call::finish(images);
}

// How many elements of each window count, with dims of 1 for the planes and the window.
Expr count_in_windows(const Call& call, const Expr& images, const Sliding& sliding,
                      bool with_padding) {
  Shape extents = last_dims(images->shape, sliding.axes());
  const Expr inside = windows(call, literal(1, images->dtype, images->device, extents), sliding,
                              ir::Border::constant);
  if (!with_padding) return sum(inside, only(1));

  Sliding unpadded = sliding;
  for (int axis = 0; axis < sliding.axes(); ++axis) {
    extents[axis] += 2 * std::exchange(unpadded.padding[axis], 0);
  }
  const Expr padded = windows(call, literal(1, images->dtype, images->device, extents), unpadded,
                              ir::Border::constant);
  return sum(slice(padded, Window(inside->shape)), only(1));
}

Tensor avg_pool(const char* op, int axes, const In& x, const Shape& window,
                const PoolOptions& options) {
  Call call(op, x);
  const Expr given = take_images(call, x, axes);
  Expr images = to_compute(given);
  for (const Sliding& sliding : passes_of(sliding_of(call, axes, window, options))) {
    const Expr all = windows(call, images, sliding, ir::Border::constant);
    Expr means = mean_of_any(all, only(1));
    if (options.ceil_mode || !options.count_padding) {
      const Expr counts = count_in_windows(call, images, sliding, options.count_padding);
      const Expr whole = scalar(static_cast<double>(all->shape[1]), images);
      means = means * broadcast(whole / counts, means->shape);
    }
    images = as_images(means, images, axes);
  }
  return Call::finish(cast(images, floating(given->dtype)));
}

}  // namespace

Tensor max_pool1d(In x, Shape window, PoolOptions options) {
  return max_pool("max_pool1d", 1, x, window, options);
}

Tensor max_pool2d(In x, Shape window, PoolOptions options) {
  return max_pool("max_pool2d", 2, x, window, options);
}

Tensor max_pool3d(In x, Shape window, PoolOptions options) {
  return max_pool("max_pool3d", 3, x, window, options);
}

Tensor avg_pool1d(In x, Shape window, PoolOptions options) {
  return avg_pool("avg_pool1d", 1, x, window, options);
}

Tensor avg_pool2d(In x, Shape window, PoolOptions options) {
  return avg_pool("avg_pool2d", 2, x, window, options);
}

Tensor avg_pool3d(In x, Shape window, PoolOptions options) {
  return avg_pool("avg_pool3d", 3, x, window, options);
}

Tensor adaptive_avg_pool2d(In x, Shape size) {
  Call call("adaptive_avg_pool2d", x);
  const Expr given = take_images(call, x, 2);
  const Shape to = per_axis(call, "size", size, 2, 1);
  const Shape from = last_dims(given->shape, 2);
  Expr y = to_compute(given);
  if (from[0] % to[0] == 0 && from[1] % to[1] == 0) {
    const Shape blocks{ir::numel(replace_last(y->shape, 2)), to[0], from[0] / to[0], to[1],
                       from[1] / to[1]};
    y = reshape(mean_of_any(reshape(y, blocks), only(2) | only(4)), replace_last(y->shape, 2, to));
  } else {
    // A window holds each element that its share of the dim touches.
    for (const int axis : {1, 0}) {
      const Band band{.sources = from[axis],
                      .results = to[axis],
                      .source_step = to[axis],
                      .result_step = from[axis],
                      .support = {1 - to[axis], from[axis] - 1}};
      y = weighted_means(call, y, y.ndim() - 2 + axis, band);
    }
  }
  return Call::finish(cast(y, floating(given->dtype)));
}

}  // namespace lazyfuse
