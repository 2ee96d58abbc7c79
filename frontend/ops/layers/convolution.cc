// Convolutions and their transposes: their arguments, and their derivatives.
#include <algorithm>

#include "frontend/ops/layers/factors.h"
#include "frontend/ops/layers/filtering.h"
#include "ir/record/indexing.h"
#include "lazyfuse/products.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

namespace {

// A convolution and its transpose are each other's derivative. Those of the primitives would store
// a gradient for each element of each window.
Exprs gradients_of(const Call& call, const Filtering& filtering, bool is_transposed,
                   const Pullback& at) {
  const Expr dy = broadcast(at.dy(), at.y()->shape);
  const Expr& images = at.x(0);
  const Expr& filters = at.x(1);
  const int axes = filtering.sliding.axes();
  Exprs gradients(at.step.operands.size());
  if (at.wants(0)) {
    gradients[0] = is_transposed
                       ? filtering.gathered(call, dy, filters, {}, last_dims(images->shape, axes))
                       : filtering.spread(call, dy, filters, last_dims(images->shape, axes));
  }
  if (at.wants(1)) {
    gradients[1] = is_transposed ? filtering.correlated(call, dy, images)
                                 : filtering.correlated(call, images, dy);
  }
  if (gradients.size() > 2 && at.wants(2)) {
    const Shape planes = around(dy->shape, dy.ndim() - axes - 1);
    gradients[2] = reshape(sum(reshape(widen(dy), planes), only(0) | only(2)), {planes[1]});
  }
  return gradients;
}

// A call of a convolution or of its transpose.
class Convolution : public Call {
 public:
  Convolution(const char* op, int axes, const In& x, const In& weight, const auto& options)
      : Call(op, x), images(take(x)), filters(take(weight)), groups(options.groups), op_(op) {
    require_images(*this, images, axes);
    require(filters.ndim() == axes + 2, "the weight must have ", axes + 2, " dims, not shape ",
            filters->shape);
    require_fit(groups > 0 && groups <= INT32_MAX && filters->shape[0] % groups == 0);
    sliding = {per_axis(*this, "window", last_dims(filters->shape, axes), axes, 1),
               per_axis(*this, "stride", options.stride, axes, 1),
               per_axis(*this, "padding", options.padding, axes, 0),
               per_axis(*this, "dilation", options.dilation, axes, 1)};
    dtype = promote(images->dtype, filters->dtype);
  }

  int64_t channels() const { return images->shape[-1 - sliding.axes()]; }

  void require_fit(bool fits) const {
    require(fits, "a weight of shape ", filters->shape, " does not fit images of shape ",
            images->shape, " in ", groups, " group(s)");
  }

  // `extents` are those of a transposed convolution's result.
  Tensor filtered(const Expr& bias, bool is_transposed, const Shape& extents = {}) const {
    const Filtering filtering{sliding, groups};
    Exprs operands{cast(images, dtype), cast(filters, dtype)};
    if (bias.defined()) operands.push_back(bias);
    const auto result = [&](const Exprs& x) {
      const Expr addend = bias.defined() ? x[2] : bias;
      return is_transposed ? filtering.spread(*this, x[0], x[1], extents, addend)
                           : filtering.gathered(*this, x[0], x[1], addend);
    };
    if (images->numel() == 0 || filters->numel() == 0) return Call::finish(result(operands));

    Exprs detached = operands;
    for (Expr& each : detached) each = detach(each);
    const auto rule = [op = op_, filtering, is_transposed](const Pullback& at) {
      return gradients_of(Call(op, at.y()->where), filtering, is_transposed, at);
    };
    return Call::finish(with_rule(result(detached), operands, rule));
  }

  Expr images;
  Expr filters;
  int64_t groups;
  Sliding sliding;
  DType dtype;

 private:
  const char* op_;
};

Tensor conv(const char* op, int axes, const In& x, const In& weight, const ConvOptions& options) {
  Convolution call(op, axes, x, weight, options);
  call.require_fit(WideInt{call.filters->shape[1]} * call.groups == call.channels());
  const Expr bias = take_bias(call, options.bias, call.filters->shape[0], call.dtype);
  return call.filtered(bias, /*is_transposed=*/false);
}

Tensor conv_transpose(const char* op, int axes, const In& x, const In& weight,
                      const ConvTransposeOptions& options) {
  Convolution call(op, axes, x, weight, options);
  const Sliding& sliding = call.sliding;
  call.require_fit(call.filters->shape[0] == call.channels());
  const int64_t outputs = ir::numel(call.checked({call.groups, call.filters->shape[1]}));
  const Expr bias = take_bias(call, options.bias, outputs, call.dtype);
  Shape extents = last_dims(call.images->shape, axes);
  call.require(ir::numel(extents) > 0, "the images of shape ", call.images->shape, " are empty");

  const Shape more = per_axis(call, "output padding", options.output_padding, axes, 0);
  for (int axis = 0; axis < axes; ++axis) {
    call.require(more[axis] < std::max(sliding.stride[axis], sliding.dilation[axis]),
                 "the output padding ", options.output_padding,
                 " must be less than the stride or the dilation");
    const WideInt extent = WideInt{extents[axis] - 1} * sliding.stride[axis] + sliding.reach(axis) +
                           more[axis] - 2 * sliding.padding[axis];
    call.require(extent > 0, "the padding ", options.padding, " leaves nothing of the result");
    extents[axis] = static_cast<int64_t>(std::min<WideInt>(extent, INT64_MAX));
  }
  call.checked(replace_last(replace_last(call.images->shape, axes + 1, {outputs}), 0, extents));
  return call.filtered(bias, /*is_transposed=*/true, extents);
}

}  // namespace

Tensor conv1d(In x, In weight, ConvOptions options) {
  return conv("conv1d", 1, x, weight, options);
}
Tensor conv2d(In x, In weight, ConvOptions options) {
  return conv("conv2d", 2, x, weight, options);
}
Tensor conv3d(In x, In weight, ConvOptions options) {
  return conv("conv3d", 3, x, weight, options);
}

Tensor conv_transpose1d(In x, In weight, ConvTransposeOptions options) {
  return conv_transpose("conv_transpose1d", 1, x, weight, options);
}

Tensor conv_transpose2d(In x, In weight, ConvTransposeOptions options) {
  return conv_transpose("conv_transpose2d", 2, x, weight, options);
}

Tensor conv_transpose3d(In x, In weight, ConvTransposeOptions options) {
  return conv_transpose("conv_transpose3d", 3, x, weight, options);
}

}  // namespace lazyfuse
