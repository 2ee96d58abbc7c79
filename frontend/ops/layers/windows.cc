#include "frontend/ops/layers/windows.h"

#include <algorithm>
#include <array>

#include "frontend/ops/layers/factors.h"
#include "ir/record/indexing.h"

namespace lazyfuse::frontend {

using namespace ir::expr;

namespace {

int64_t padding_after(const Sliding& sliding, int axis, int64_t extent) {
  const int64_t padding = sliding.padding[axis];
  const int64_t stride = sliding.stride[axis];
  const int64_t room = extent + 2 * padding - sliding.reach(axis);
  if (!sliding.overhangs || room <= -stride) return padding;
  const int64_t last_start = ir::round_up(room, stride);
  return last_start < extent + padding ? padding + last_start - room : padding;
}

// Of dims [planes, one for each axis, another for each axis], with those two runs exchanged.
Expr with_runs_exchanged(const Expr& x, int axes) {
  Shape order{0};
  for (int dim = 0; dim < 2 * axes; ++dim) order.push_back(1 + (dim + axes) % (2 * axes));
  return permute(x, order);
}

}  // namespace

Shape per_axis(const Call& call, const char* name, const Shape& given, int axes, int64_t least) {
  constexpr std::array kCounts{"one number", "one number or two", "one number or three"};
  call.require(given.size() == 1 || ir::rank(given) == axes, "the ", name, " must be ",
               kCounts[axes - 1], ", not ", given);
  const auto is_allowed = [&](int64_t number) { return number >= least && number <= INT32_MAX; };
  call.require(std::ranges::all_of(given, is_allowed), "the ", name, " must be from ", least,
               " to 2^31 - 1, not ", given);
  return given.size() == 1 ? Shape(std::vector<int64_t>(axes, given[0])) : given;
}

void require_images(const Call& call, const Expr& x, int axes) {
  constexpr std::array kAxes{"length", "height, width", "depth, height, width"};
  call.require(x.ndim() == axes + 1 || x.ndim() == axes + 2, "takes [batch, channels, ",
               kAxes[axes - 1], "], or the same without the batch, not shape ", x->shape);
}

Shape last_dims(const Shape& shape, int count) {
  return shape | std::views::drop(ir::rank(shape) - count);
}

Shape extents_of(const Call& call, const Expr& x) {
  call.require(x.ndim() >= 3 && x.ndim() <= 5,
               "takes a batch, channels and 1 to 3 more dims, not shape ", x->shape);
  Shape extents = last_dims(x->shape, x.ndim() - 2);
  call.require(ir::numel(extents) > 0, "the images of shape ", x->shape, " are empty");
  return extents;
}

Expr repeated(const Expr& x, int dim, int64_t times) {
  const Shape lines = around(x->shape, dim);
  Shape shape = x->shape;
  shape[dim] *= times;
  const Expr apart = reshape(x, {lines[0], lines[1], 1, lines[2]});
  return reshape(broadcast(apart, {lines[0], lines[1], times, lines[2]}), shape);
}

Expr windows(const Call& call, const Expr& x, const Sliding& sliding, ir::Border border,
             const Expr& fill) {
  const int axes = sliding.axes();
  const Shape extents = last_dims(x->shape, axes);
  const int64_t planes = ir::numel(replace_last(x->shape, axes));
  ir::Padding padding = ir::Padding::none(border, 1 + axes);
  Shape padded{planes};
  for (int axis = 0; axis < axes; ++axis) {
    padding.set(1 + axis, sliding.padding[axis], padding_after(sliding, axis, extents[axis]));
    padded.push_back(padding.before[1 + axis] + extents[axis] + padding.after[1 + axis]);
    call.require(sliding.reach(axis) <= padded[-1], "a window that spans ", sliding.reach(axis),
                 " does not fit dim ", axis - axes, " of shape ", x->shape, " with padding ",
                 sliding.padding[axis]);
  }
  call.checked(padded);
  Expr view = pad(reshape(x, replace_last({planes}, 0, extents)), padding, fill);

  Shape shape{planes, ir::numel(sliding.size)};
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t stride = std::min(sliding.stride[axis], padded[1 + axis]);
    view = unfold(view, 1 + axis, sliding.reach(axis), stride);
    Window taps(call.checked(view->shape));
    taps.narrow(view.ndim() - 1, 0, sliding.size[axis], sliding.dilation[axis]);
    if (sliding.reach(axis) != sliding.size[axis]) view = slice(view, taps);
    shape.push_back(view->shape[1 + axis]);
  }
  return reshape(with_runs_exchanged(view, axes), shape);
}

Expr folded(const Call& call, const Expr& all, const Sliding& sliding) {
  const int axes = sliding.axes();
  const Shape apart =
      replace_last(replace_last({all->shape[0]}, 0, sliding.size), 0, last_dims(all->shape, axes));
  Expr sums = with_runs_exchanged(reshape(all, apart), axes);
  for (int axis = axes - 1; axis >= 0; --axis) {
    const int64_t reach = sliding.reach(axis);
    const Shape spanned = call.checked(replace_last(sums->shape, 1, {reach}));
    Window taps(spanned);
    taps.narrow(sums.ndim() - 1, 0, sliding.size[axis], sliding.dilation[axis]);
    if (reach != sliding.size[axis]) sums = embed(sums, taps, spanned);

    Shape shape = replace_last(spanned, 1);
    const WideInt extent = WideInt{shape[1 + axis] - 1} * sliding.stride[axis] + reach;
    shape[1 + axis] = static_cast<int64_t>(std::min<WideInt>(extent, INT64_MAX));
    const int64_t stride = std::min(sliding.stride[axis], shape[1 + axis]);
    sums = record(Op::fold_windows, sums->dtype, call.checked(shape), {&sums},
                  ir::Windows{1 + axis, reach, stride});
  }
  return sums;
}

}  // namespace lazyfuse::frontend
