#include "frontend/ops/layers/filtering.h"

#include <algorithm>

#include "frontend/ops/layers/factors.h"

namespace lazyfuse::frontend {

using namespace ir::expr;

namespace {

Expr factor(const Call& call, const Expr& x) { return as_factor(call, x, x->dtype); }

// The part of the last dims that starts at `first`.
Expr cropped(const Expr& x, const Shape& first, const Shape& extents) {
  Window part(x->shape);
  const int start = x.ndim() - ir::rank(extents);
  for (int axis = 0; axis < ir::rank(extents); ++axis) {
    part.narrow(start + axis, first[axis], extents[axis], 1);
  }
  return last_dims(x->shape, ir::rank(extents)) == extents ? x : slice(x, part);
}

// The windows of images as the columns of matrices, which filters multiply.
class Patches {
 public:
  // For the filters' gradient, `summed` is the number of filters in a group.
  Patches(const Call& call, const Filtering& filtering, const Expr& images, const Shape& extents,
          int64_t summed = 0)
      : call_(call), dtype_(images->dtype), groups_(filtering.groups) {
    const int axes = filtering.sliding.axes();
    Expr all = windows(call, factor(call, images), filtering.sliding, ir::Border::constant);
    if (extents.size() > 0) all = cropped(all, std::vector<int64_t>(axes, 0), extents);
    batch_ = replace_last(images->shape, axes + 1);
    extents_ = last_dims(all->shape, axes);
    pixels_ = ir::numel(extents_);
    channels_ = images->shape[-1 - axes] / groups_;
    window_ = all->shape[1];

    const bool lie_together = are_small(summed);
    apart_ = lie_together ? 1 : ir::numel(batch_);
    together_ = lie_together ? ir::numel(batch_) : 1;
    const Expr split = reshape(all, {apart_, together_, groups_, channels_, window_, pixels_});
    const Shape order = has_channels_last() ? Shape{0, 2, 4, 3, 1, 5} : Shape{0, 2, 3, 4, 1, 5};
    columns_ = reshape(permute(split, order), {apart_, groups_, taps(), together_ * pixels_});
  }

  Expr filtered(const Expr& filters, const Expr& bias) const {
    const int64_t outputs = filters->shape[0];
    const Shape shape =
        call_.checked(replace_last(replace_last(batch_, 0, {outputs}), 0, extents_));
    Expr rows = reshape(factor(call_, filters), {outputs, channels_, window_});
    if (has_channels_last()) rows = transposed(rows);
    rows = reshape(rows, {groups_, outputs / groups_, taps()});
    const Expr sums = reshape(multiply(call_, rows, columns_, {apart_, groups_}),
                              {apart_, outputs, together_, pixels_});
    return reshape(permute(cast(with_bias(sums, bias, 2), dtype_), {0, 2, 1, 3}), shape);
  }

  Expr correlated(const Expr& y, int64_t outputs) const {
    const Expr split = reshape(factor(call_, y), {apart_, together_, outputs, pixels_});
    const Expr rows = reshape(permute(split, {0, 2, 1, 3}),
                              {apart_, groups_, outputs / groups_, together_ * pixels_});
    const Expr each = multiply(call_, rows, transposed(columns_), {apart_, groups_});
    const Expr sums = cast(apart_ == 1 ? each : sum(each, only(0)), dtype_);
    return has_channels_last() ? transposed(reshape(sums, {outputs, window_, channels_})) : sums;
  }

 private:
  int64_t taps() const { return channels_ * window_; }

  // A product for each image comes out in the right order. But small images fill its tiles badly,
  // or take fewer bytes than their own gradients of the filters. They share one product.
  bool are_small(int64_t summed) const {
    constexpr int64_t kPixelsThatFillTiles = 512;
    constexpr int64_t kCostOfSum = 16;  // To store one and to add it, in bytes of an image.
    return pixels_ < std::min(taps(), kPixelsThatFillTiles) ||
           WideInt{kCostOfSum} * summed * taps() >
               WideInt{pixels_} * (summed + channels_) * element_size(dtype_);
  }

  // Tensor cores want vectors of 16 bytes. A window's row is too short for one, but the channels
  // of a pixel are not, and the planner can copy the images so that those are neighbours.
  bool has_channels_last() const {
    const int64_t size = element_size(dtype_);
    return size < 4 && channels_ * size % 16 == 0;
  }

  const Call& call_;
  DType dtype_;
  int64_t groups_;
  Shape batch_;
  Shape extents_;
  int64_t pixels_;
  int64_t channels_;  // Of a group.
  int64_t window_;
  int64_t apart_;
  int64_t together_;
  Expr columns_;
};

// A phase is the pixels that lie whole strides apart. If every phase meets as many taps, each is a
// convolution of `y` with a stride of 1. That is the faster way unless the result has few channels.
bool spreads_by_phase(const Sliding& sliding, int64_t y_channels, int64_t channels) {
  constexpr int64_t kMostChannelsOfYPerOutput = 8;
  for (int axis = 0; axis < sliding.axes(); ++axis) {
    const int64_t stride = sliding.stride[axis];
    if (stride > 1 && (sliding.size[axis] % stride != 0 || sliding.dilation[axis] > 1))
      return false;
  }
  return y_channels <= kMostChannelsOfYPerOutput * WideInt{channels} * ir::numel(sliding.stride);
}

// Filters for each channel and phase: that phase's taps, mirrored, with inputs for outputs.
Expr filters_of_phases(const Filtering& filtering, const Expr& filters, const Shape& window) {
  const Shape& strides = filtering.sliding.stride;
  const int axes = ir::rank(window);
  const int64_t inputs = filters->shape[0] / filtering.groups;
  Shape split{ir::numel(replace_last(filters->shape, axes))};
  Shape order{0};
  for (int axis = 0; axis < axes; ++axis) {
    split = replace_last(split, 0, {window[axis], strides[axis]});
    order.push_back(2 + 2 * axis);
  }
  for (int axis = 0; axis < axes; ++axis) order.push_back(1 + 2 * axis);

  const int64_t outputs = filters->shape[1] * ir::numel(strides);
  const int64_t taps = ir::numel(window);
  const Expr by_phase =
      reshape(permute(reshape(filters, split), order), {filtering.groups, inputs, outputs, taps});
  Window backward(by_phase->shape);
  backward.narrow(3, taps - 1, taps, -1);
  return reshape(permute(slice(by_phase, backward), {0, 2, 1, 3}),
                 replace_last({filtering.groups * outputs, inputs}, 0, window));
}

// Of [..., channels and phases, pixels...], with the phases' pixels in turn: [planes, pixels...].
Expr interleaved(const Expr& phases, const Shape& strides) {
  const int axes = ir::rank(strides);
  const Shape pixels = last_dims(phases->shape, axes);
  Shape shape{ir::numel(replace_last(phases->shape, axes)) / ir::numel(strides)};
  const Expr split = reshape(phases, replace_last(replace_last(shape, 0, strides), 0, pixels));
  Shape order{0};
  for (int axis = 0; axis < axes; ++axis) {
    order = replace_last(order, 0, {1 + axes + axis, 1 + axis});
    shape.push_back(pixels[axis] * strides[axis]);
  }
  return reshape(permute(split, order), shape);
}

Expr spread_by_phase(const Call& call, const Filtering& filtering, const Expr& y,
                     const Expr& filters, const Shape& extents, Expr bias) {
  const Sliding& sliding = filtering.sliding;
  const int axes = sliding.axes();
  Sliding each = sliding;
  Shape first;
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t stride = sliding.stride[axis];
    const int64_t padding = sliding.padding[axis];
    each.size[axis] /= stride;
    each.stride[axis] = 1;
    const int64_t back = each.reach(axis) - 1;
    const int64_t after = (extents[axis] - 1 + padding) / stride - (y->shape[axis - axes] - 1);
    each.padding[axis] = std::max(back - padding / stride, after);
    first.push_back(padding + (each.padding[axis] - back) * stride);
  }
  if (bias.defined()) bias = repeated(bias, 0, ir::numel(sliding.stride));
  const Expr phases = Filtering{each, filtering.groups}.gathered(
      call, y, filters_of_phases(filtering, filters, each.size), bias);
  return cropped(interleaved(phases, sliding.stride), first, extents);
}

// Each pixel gives a whole window, and the windows are added up where they overlap.
Expr spread_by_window(const Call& call, const Filtering& filtering, const Expr& y,
                      const Expr& filters, const Shape& extents) {
  const auto& [sliding, groups] = filtering;
  const int axes = sliding.axes();
  const Shape pixels = last_dims(y->shape, axes);
  const int64_t count = ir::numel(replace_last(y->shape, axes + 1));
  const int64_t inputs = filters->shape[0] / groups;
  const int64_t outputs = filters->shape[1];
  const int64_t taps = ir::numel(sliding.size);
  const Expr rows = transposed(reshape(factor(call, filters), {groups, inputs, outputs * taps}));
  const Expr columns = reshape(factor(call, y), {count, groups, inputs, ir::numel(pixels)});
  const Expr all = multiply(call, rows, columns, {count, groups});
  const Expr sums = folded(
      call, reshape(all, replace_last({count * groups * outputs, taps}, 0, pixels)), sliding);

  ir::Padding crop = ir::Padding::none(ir::Border::constant, 1 + axes);
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t padding = sliding.padding[axis];
    crop.set(1 + axis, -padding, extents[axis] + padding - sums->shape[1 + axis]);
  }
  return pad(sums, crop);
}

}  // namespace

Expr Filtering::gathered(const Call& call, const Expr& images, const Expr& filters,
                         const Expr& bias, const Shape& extents) const {
  return Patches(call, *this, images, extents).filtered(filters, bias);
}

Expr Filtering::spread(const Call& call, const Expr& y, const Expr& filters, const Shape& extents,
                       const Expr& bias) const {
  const int axes = sliding.axes();
  const int64_t channels = groups * filters->shape[1];
  const Shape shape = replace_last(replace_last(y->shape, axes + 1, {channels}), 0, extents);
  if (spreads_by_phase(sliding, filters->shape[0], channels)) {
    return reshape(spread_by_phase(call, *this, y, filters, extents, bias), shape);
  }
  const Expr sums = reshape(spread_by_window(call, *this, y, filters, extents), shape);
  return cast(with_bias(sums, bias, axes), y->dtype);
}

Expr Filtering::correlated(const Call& call, const Expr& images, const Expr& y) const {
  const int axes = sliding.axes();
  const Shape shape{y->shape[-1 - axes], images->shape[-1 - axes] / groups};
  const Patches patches(call, *this, images, last_dims(y->shape, axes), shape[0] / groups);
  return reshape(patches.correlated(y, shape[0]), replace_last(shape, 0, sliding.size));
}

}  // namespace lazyfuse::frontend
