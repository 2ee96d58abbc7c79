#include "lazyfuse/products.h"

#include <algorithm>
#include <array>
#include <span>

#include "frontend/call.h"
#include "frontend/ops/formulas.h"
#include "ir/record/tape.h"
#include "lazyfuse/reductions.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

namespace {

// ---- Products

// The dims before the last `count`, and then `rest`.
Shape replace_last(const Shape& shape, size_t count, const Shape& rest = {}) {
  Shape result(std::span(shape.begin(), shape.size() - std::min(count, shape.size())));
  for (const int64_t extent : rest) result.push_back(extent);
  return result;
}

// A tensor of `dtype`, as its products are summed.
Expr as_factor(const Call& call, const Expr& x, DType dtype) {
  call.require(dtype != bool_, "takes no bools; convert them with to()");
  return widen(cast(x, dtype));
}

// Of two stacks of matrices, whose other dims broadcast to `batch`.
Expr multiply(const Call& call, const Expr& a, const Expr& b, const Shape& batch) {
  const int64_t count = ir::numel(batch);
  const int64_t rows = a->shape[-2];
  const int64_t inner = a->shape[-1];
  const int64_t columns = b->shape[-1];
  const Shape shape = call.checked(replace_last(batch, 0, {rows, columns}));

  // With one matrix on the right, the left stack is one tall matrix. The right one's gradient is
  // then a single product too, and not a stack of them to store and sum.
  if (ir::numel(replace_last(b->shape, 2)) == 1) {
    return reshape(matmul(reshape(a, {1, count * rows, inner}), reshape(b, {1, inner, columns})),
                   shape);
  }
  const auto stack = [&](const Expr& x) {
    const Shape matrix{x->shape[-2], x->shape[-1]};
    const Expr all = broadcast(x, call.checked(replace_last(batch, 0, matrix)));
    return reshape(all, {count, matrix[0], matrix[1]});
  };
  return reshape(matmul(stack(a), stack(b)), shape);
}

// ---- Windows

using Pair = std::array<int64_t, 2>;  // For the height and the width.

Pair pair_of(const Call& call, const char* name, const Shape& given, int64_t least) {
  call.require(given.size() == 1 || given.size() == 2, "the ", name,
               " must be one number or two, not ", given);
  const auto is_allowed = [&](int64_t number) { return number >= least && number <= INT32_MAX; };
  call.require(std::ranges::all_of(given, is_allowed), "the ", name, " must be from ", least,
               " to 2^31 - 1, not ", given);
  return {given[0], given[-1]};
}

struct Sliding {
  Pair size;
  Pair stride;
  Pair padding;
  Pair dilation{1, 1};
};

void require_images(const Call& call, const Expr& x) {
  call.require(x.ndim() == 3 || x.ndim() == 4,
               "takes [batch, channels, height, width], or the same without the batch, not shape ",
               x->shape);
}

// A view of shape [images and channels, positions in a window, windows down, windows across].
Expr windows(const Call& call, const Expr& x, const Sliding& sliding, ir::Border border) {
  const int64_t planes = ir::numel(replace_last(x->shape, 2));
  ir::Padding padding = ir::Padding::none(border, 3);
  for (const int axis : {0, 1}) {
    padding.set(1 + axis, sliding.padding[axis], sliding.padding[axis]);
  }
  Expr view = pad(reshape(x, {planes, x->shape[-2], x->shape[-1]}), padding);
  call.checked(view->shape);

  for (const int axis : {0, 1}) {
    const int64_t extent = view->shape[1 + axis];
    const int64_t size = sliding.size[axis];
    const int64_t reach = (size - 1) * sliding.dilation[axis] + 1;
    call.require(reach <= extent, "a window that spans ", reach, " does not fit dim ", axis - 2,
                 " of shape ", x->shape, " with padding ", sliding.padding[axis]);
    const int64_t stride = std::min(sliding.stride[axis], extent);
    view = unfold(view, 1 + axis, reach, stride);
    Window taps(call.checked(view->shape));
    taps.narrow(view.ndim() - 1, 0, size, sliding.dilation[axis]);
    if (reach != size) view = slice(view, taps);
  }
  const Shape shape{planes, sliding.size[0] * sliding.size[1], view->shape[1], view->shape[2]};
  return reshape(permute(view, {0, 3, 4, 1, 2}), shape);
}

// The windows of images as the columns of matrices, which filters multiply.
class Patches {
 public:
  Patches(const Call& call, const Expr& images, const Sliding& sliding, int64_t groups)
      : call_(call), groups_(groups) {
    const Expr all = windows(call, images, sliding, ir::Border::constant);
    const int64_t count = images.ndim() == 4 ? images->shape[0] : 1;
    taps_ = images->shape[-3] / groups * all->shape[1];
    pixels_ = all->shape[2] * all->shape[3];
    result_ = replace_last(images->shape, 3, {0, all->shape[2], all->shape[3]});

    // A product for each image comes out in the right order, but its gradient is a weight for each
    // image. Where that would outweigh the result, the images lie side by side in one product.
    apart_ = taps_ > pixels_ ? 1 : count;
    together_ = taps_ > pixels_ ? count : 1;
    columns_ = as_matrices(all, taps_);
  }

  Expr filtered(const Expr& filters) const {
    const int64_t outputs = filters->shape[0];
    Shape shape = result_;
    shape[-3] = outputs;
    call_.checked(shape);
    const Expr rows = reshape(filters, {groups_, outputs / groups_, taps_});
    const Expr y = multiply(call_, rows, columns_, {apart_, groups_});
    return reshape(permute(reshape(y, {apart_, outputs, together_, pixels_}), {0, 2, 1, 3}), shape);
  }

  Expr filter_gradient(const Expr& dy, const Shape& filters) const {
    const Expr each = multiply(call_, as_matrices(dy, filters[0] / groups_),
                               permute(columns_, {0, 1, 3, 2}), {apart_, groups_});
    return reshape(apart_ == 1 ? each : sum(each, only(0)), filters);
  }

 private:
  // Of `rows` planes for each image and group.
  Expr as_matrices(const Expr& planes, int64_t rows) const {
    const Expr split = reshape(planes, {apart_, together_, groups_, rows, pixels_});
    return reshape(permute(split, {0, 2, 3, 1, 4}), {apart_, groups_, rows, together_ * pixels_});
  }

  const Call& call_;
  int64_t groups_;
  int64_t taps_;
  int64_t pixels_;
  int64_t apart_;
  int64_t together_;
  Shape result_;  // But for its channels.
  Expr columns_;
};

// With a stride of 1 it is a convolution too: by the filters, mirrored and with their inputs and
// outputs exchanged.
Expr image_gradient(const Call& call, const Expr& dy, const Expr& filters, Sliding sliding,
                    int64_t groups) {
  const Shape& shape = filters->shape;
  const int64_t taps = shape[2] * shape[3];
  const Expr split = reshape(filters, {groups, shape[0] / groups, shape[1], taps});
  Window backward(split->shape);
  backward.narrow(3, taps - 1, taps, -1);
  const Expr mirrored = reshape(permute(slice(split, backward), {0, 2, 1, 3}),
                                {groups * shape[1], shape[0] / groups, shape[2], shape[3]});
  for (const int axis : {0, 1}) {
    sliding.padding[axis] =
        (sliding.size[axis] - 1) * sliding.dilation[axis] - sliding.padding[axis];
  }
  return Patches(call, dy, sliding, groups).filtered(mirrored);
}

// The primitives' own derivatives store a gradient for each element of each window, and then fold
// those. That is slower than image_gradient() unless the images have far fewer channels.
Expr convolve(const Call& call, const Expr& images, const Expr& filters, const Sliding& sliding,
              int64_t groups) {
  constexpr int64_t kMostOutputsPerChannel = 8;
  if (!is_traced(images) || images->numel() == 0 || filters->numel() == 0 ||
      sliding.stride != Pair{1, 1} || sliding.size == Pair{1, 1} ||
      filters->shape[0] > kMostOutputsPerChannel * images->shape[-3]) {
    return Patches(call, images, sliding, groups).filtered(filters);
  }
  const Expr y = Patches(call, detach(images), sliding, groups).filtered(detach(filters));
  return with_rule(y, {images, filters}, [sliding, groups](const Pullback& at) {
    const Call backward("conv2d", at.y()->where);
    const Expr dy = broadcast(at.dy(), at.y()->shape);
    Exprs gradients(2);
    if (at.wants(0)) gradients[0] = image_gradient(backward, dy, at.x(1), sliding, groups);
    if (at.wants(1)) {
      gradients[1] =
          Patches(backward, at.x(0), sliding, groups).filter_gradient(dy, at.x(1)->shape);
    }
    return gradients;
  });
}

Expr pool_windows(const Call& call, const Expr& x, const Shape& window, const PoolOptions& options,
                  ir::Border border) {
  require_images(call, x);
  call.require(x->shape[-2] > 0 && x->shape[-1] > 0, "the images of shape ", x->shape,
               " are empty");
  const Pair size = pair_of(call, "window", window, 1);
  const Pair stride =
      options.stride.size() == 0 ? size : pair_of(call, "stride", options.stride, 1);
  const Pair padding = pair_of(call, "padding", options.padding, 0);
  call.require(2 * padding[0] <= size[0] && 2 * padding[1] <= size[1], "the padding ",
               options.padding, " is more than half the window ", window);
  return windows(call, x, {size, stride, padding}, border);
}

// One number for each window, as images like `x`.
Tensor finish_pool(const Expr& pooled, const Expr& x) {
  return Call::finish(
      reshape(pooled, replace_last(x->shape, 2, {pooled->shape[-2], pooled->shape[-1]})));
}

}  // namespace

Tensor matmul(In a, In b) {
  Call call("matmul", a);
  const Expr x = call.take(a);
  const Expr y = call.take(b);
  const auto require = [&](bool holds, const char* problem) {
    call.require(holds, "shapes ", x->shape, " and ", y->shape, " do not multiply: ", problem);
  };
  require(x.ndim() > 0 && y.ndim() > 0, "each needs a dim");
  const Shape left = x.ndim() == 1 ? Shape{1, x->shape[0]} : x->shape;
  const Shape right = y.ndim() == 1 ? Shape{y->shape[0], 1} : y->shape;
  require(left[-1] == right[-2], "their inner dims differ");

  Shape batch = replace_last(left.size() > right.size() ? left : right, 2);
  for (int dim = -3; dim >= -std::min(ir::rank(left), ir::rank(right)); --dim) {
    require(left[dim] == right[dim] || left[dim] == 1 || right[dim] == 1,
            "their batch dims do not broadcast");
    batch[dim + 2] = left[dim] == 1 ? right[dim] : left[dim];
  }
  Shape shape = call.checked(batch);
  if (x.ndim() > 1) shape.push_back(left[-2]);
  if (y.ndim() > 1) shape.push_back(right[-1]);

  const DType dtype = call.promote(x->dtype, y->dtype);
  const Expr product = multiply(call, reshape(as_factor(call, x, dtype), left),
                                reshape(as_factor(call, y, dtype), right), batch);
  return Call::finish(cast(reshape(product, shape), dtype));
}

Tensor conv2d(In x, In weight, ConvOptions options) {
  Call call("conv2d", x);
  const Expr images = call.take(x);
  const Expr filters = call.take(weight);
  const Expr bias = options.bias ? call.take(*options.bias) : Expr{};
  const int64_t groups = options.groups;
  require_images(call, images);
  call.require(filters.ndim() == 4, "the weight must have 4 dims, not shape ", filters->shape);
  const int64_t outputs = filters->shape[0];
  call.require(groups > 0 && groups <= INT32_MAX && outputs % groups == 0 &&
                   WideInt{filters->shape[1]} * groups == images->shape[-3],
               "a weight of shape ", filters->shape, " does not fit images of shape ",
               images->shape, " in ", groups, " group(s)");
  DType dtype = call.promote(images->dtype, filters->dtype);
  if (bias.defined()) {
    call.require(bias->shape == Shape{outputs}, "the bias must have shape ", Shape{outputs},
                 ", not ", bias->shape);
    dtype = call.promote(dtype, bias->dtype);
  }
  const Sliding sliding{pair_of(call, "window", {filters->shape[2], filters->shape[3]}, 1),
                        pair_of(call, "stride", options.stride, 1),
                        pair_of(call, "padding", options.padding, 0),
                        pair_of(call, "dilation", options.dilation, 1)};
  Expr y = convolve(call, as_factor(call, images, dtype), as_factor(call, filters, dtype), sliding,
                    groups);
  if (bias.defined()) {
    y = y + broadcast(reshape(as_factor(call, bias, dtype), {outputs, 1, 1}), y->shape);
  }
  return Call::finish(cast(y, dtype));
}

// A replicated border repeats only elements of the same window, and keeps their order.
Tensor max_pool2d(In x, Shape window, PoolOptions options) {
  Call call("max_pool2d", x);
  const Expr images = call.take(x);
  const Tensor all = wrap(pool_windows(call, images, window, options, ir::Border::replicate).node);
  return finish_pool({node_of(max_with_indices({all, Access::where(x)}, 1).values)}, images);
}

Tensor avg_pool2d(In x, Shape window, PoolOptions options) {
  Call call("avg_pool2d", x);
  const Expr images = call.take(x);
  const Expr all = pool_windows(call, to_compute(images), window, options, ir::Border::constant);
  return finish_pool(cast(mean_of_any(all, only(1)), floating(images->dtype)), images);
}

}  // namespace lazyfuse
