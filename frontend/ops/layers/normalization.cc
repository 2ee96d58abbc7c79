// Softmax and the norms. Each has a gradient rule of its own, whose reductions do not wait for
// each other and which divides once for each row.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "frontend/call.h"
#include "frontend/ops/formulas.h"
#include "lazyfuse/reductions.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

namespace {

Expr softmax_of(const Expr& given, DimMask row) {
  constexpr double kHeadroom = 24;  // Keeps the weights of bfloat16's denormals from being flushed.
  const Expr x = to_compute(given);
  const Expr peak = peak_along(x, row);
  const Expr shifted = detach(x) - broadcast(peak, x->shape);
  const Expr weights =
      ir::is_half(given->dtype)
          ? quick_power(shifted, literal(std::numbers::log2e, x), literal(kHeadroom, x))
          : exp(shifted);
  const Expr value = weights * broadcast(1 / sum(weights, row), x->shape);
  return with_gradient(value, x, [row, peak](const Expr& dy, const Expr&, const Expr& y) {
    // A row that is masked entirely is NaN, which must not reach the gradients of the others.
    return softmax_cotangent(dy, where(broadcast(peak == -INFINITY, y->shape), 0, y), row);
  });
}

Expr log_softmax_of(const Expr& given, DimMask row) {
  const Expr x = to_compute(given);
  const Exponentials of(x, row);
  const auto gradient = [row, of](const Expr& dy, const Expr& x, const Expr&) {
    return dy - of.weights *
                    broadcast(sum(broadcast(dy, x->shape), row) / as_divisor(of.total), x->shape);
  };
  return with_gradient(of.shifted - broadcast(log(of.total), x->shape), x, gradient);
}

Tensor along_dim(const char* name, const In& x, int dim, Expr (*formula)(const Expr&, DimMask)) {
  Call call(name, x);
  const Expr given = call.take(x);
  const Expr result = formula(given, call.dims(given, dim));
  return Call::finish(cast(result, floating(given->dtype)));
}

// A power of two that keeps the squares of a row in range. Squares far below eps do not count, so
// eps may move to the bottom of the range, and that needs no pass over the row.
Expr scale_of_rows(const Expr& x, DimMask row, double eps) {
  constexpr double kLeastUsefulEps = 1e-15;
  if (eps < kLeastUsefulEps) {
    return scale_for_squares(max(peak_along(abs(x), row), scalar(std::sqrt(eps), x)));
  }
  const int bottom = x->dtype == float64 ? -960 : -100;
  return scalar(std::ldexp(1.0, (bottom - std::ilogb(std::min(eps, 1.0))) / 2), x);
}

// 1 / sqrt(mean(x^2) + eps), for each row.
Expr inverse_rms(const Expr& x, DimMask row, double eps) {
  const Expr values = detach(x);
  const Expr scale = scale_of_rows(values, row, eps);
  const Expr scaled = values * spread(scale, x->shape);
  const Expr value =
      scale / sqrt(mean_along(scaled * scaled, row) + scalar(eps, x) * scale * scale);
  return with_gradient(value, x, [row](const Expr& dy, const Expr& x, const Expr& y) {
    const Expr share = scalar(-1 / static_cast<double>(count_along(x, row)), y);
    return broadcast(dy * share * y * y, x->shape) * (x * broadcast(y, x->shape));
  });
}

Expr normalized(const Expr& x, DimMask row, double eps, bool centre) {
  const auto mean = [row, shape = x->shape](const Expr& each) {
    return broadcast(mean_along(broadcast(each, shape), row), shape);
  };
  const Expr centred = centre ? x - mean(x) : x;
  const Expr scale = broadcast(inverse_rms(centred, row, eps), x->shape);
  return with_gradient(centred * scale, x, [=](const Expr& dy, const Expr&, const Expr& y) {
    return ((centre ? dy - mean(dy) : dy) - y * mean(dy * y)) * scale;
  });
}

void require_eps(const Call& call, double eps) {
  call.require(eps >= 0, "eps must not be negative, but is ", eps);
}

Tensor norm(const char* name, const In& input, const NormOptions& options, bool centre) {
  Call call(name, input);
  const Expr given = call.take(input);
  call.require(options.dims >= 1 && options.dims <= given.ndim(), "cannot normalise the last ",
               options.dims, " dims of shape ", given->shape);
  require_eps(call, options.eps);
  const int first = given.ndim() - options.dims;
  const Shape row_shape(given->shape | std::views::drop(first));

  Expr y = normalized(to_compute(given), only(given.ndim()) - only(first), options.eps, centre);
  const auto parameter = [&](const char* role, const Tensor& tensor) {
    const Expr p = call.take(tensor);
    call.require(p->shape == row_shape, "the ", role, " has shape ", p->shape,
                 ", but the normalised dims of shape ", given->shape, " are ", row_shape);
    return broadcast(cast(p, y->dtype), y->shape);
  };
  if (options.weight) y = y * parameter("weight", *options.weight);
  if (options.bias) y = y + parameter("bias", *options.bias);
  return Call::finish(cast(y, floating(given->dtype)));
}

// A call of a norm whose parameters are for each channel.
class ChannelNorm : public Call {
 public:
  ChannelNorm(const char* op, const In& input, const ChannelNormOptions& options)
      : Call(op, input), x(take(input)), options_(options), dtype_(floating(x->dtype)) {
    require(x.ndim() >= 2, "takes a batch, channels and any more dims, not shape ", x->shape);
    require_eps(*this, options.eps);
    x = to_compute(x);
  }

  // With dims of 1 for all but the channels.
  Expr of_channels(const char* role, const Tensor& tensor) {
    const Expr given = take(tensor);
    require(given->shape == Shape{x->shape[1]}, "the ", role, " has shape ", given->shape,
            ", but shape ", x->shape, " has ", x->shape[1], " channels");
    Shape shape(std::vector<int64_t>(x.ndim(), 1));
    shape[1] = x->shape[1];
    return reshape(cast(given, x->dtype), shape);
  }

  Tensor scaled_and_shifted(Expr y) {
    if (options_.weight)
      y = y * ir::expr::broadcast(of_channels("weight", *options_.weight), y->shape);
    if (options_.bias) y = y + ir::expr::broadcast(of_channels("bias", *options_.bias), y->shape);
    return Call::finish(cast(y, dtype_));
  }

  Expr x;

 private:
  const ChannelNormOptions& options_;
  DType dtype_;
};

// Powers are taken of each size over the one that counts most, so none leaves the range.
Expr norm_of_sizes(const Expr& sizes, DimMask dims, double order) {
  if (order == 1) return sum(sizes, dims);
  const Expr peak = order > 0 ? max(reduce(Op::max, sizes, dims), 0) : reduce(Op::min, sizes, dims);
  if (order == 2) {
    const Expr scale = scale_for_squares(peak);
    const Expr scaled = sizes * broadcast(scale, sizes->shape);
    return sqrt(sum(scaled * scaled, dims)) / scale;
  }
  const Expr powers = apply(Op::pow, sizes / broadcast(peak, sizes->shape), scalar(order, sizes));
  const Expr value = peak * apply(Op::pow, sum(powers, dims), scalar(1 / order, sizes));
  return where((peak == 0) | isinf(peak), peak, value);
}

// For a finite order other than 0.
Expr norm_along(const Expr& x, DimMask dims, double order) {
  const auto gradient = [order](const Expr& dy, const Expr& x, const Expr& y) {
    if (order == 1) return spread(dy, x->shape) * sign(x);
    const Expr shares = x / broadcast(where(y == 0, 1, y), x->shape);
    if (order == 2) return spread(dy, x->shape) * shares;
    const Expr slopes = apply(Op::pow, where(x == 0, 1, abs(shares)), scalar(order - 1, x));
    return broadcast(where(y == 0, 0, dy), x->shape) * sign(x) * slopes;
  };
  return with_gradient(norm_of_sizes(abs(detach(x)), dims, order), x, gradient);
}

}  // namespace

Tensor group_norm(In x, int64_t groups, ChannelNormOptions options) {
  ChannelNorm call("group_norm", x, options);
  const Shape shape = call.x->shape;
  call.require(groups > 0 && shape[1] % groups == 0, "the ", shape[1], " channels of shape ", shape,
               " do not make ", groups, " groups");
  const int64_t in_group = ir::Lines(shape, 0).inner / groups;
  const Expr rows = reshape(call.x, call.checked({shape[0], groups, in_group}));
  return call.scaled_and_shifted(reshape(normalized(rows, only(2), options.eps, true), shape));
}

Tensor batch_norm(In x, In mean, In variance, ChannelNormOptions options) {
  ChannelNorm call("batch_norm", x, options);
  const Shape& shape = call.x->shape;
  const Expr centre = call.of_channels("mean", *Access::tensor(mean));
  const Expr spread = call.of_channels("variance", *Access::tensor(variance));
  const Expr scale = 1 / sqrt(spread + scalar(options.eps, spread));
  return call.scaled_and_shifted((call.x - broadcast(centre, shape)) * broadcast(scale, shape));
}

BatchNormResult batch_norm_training(In x, ChannelNormOptions options) {
  ChannelNorm call("batch_norm_training", x, options);
  const Shape& shape = call.x->shape;
  const DimMask others = (only(call.x.ndim()) - 1) & ~only(1);
  const auto count = static_cast<double>(count_along(call.x, others));
  call.require(count > 1, "needs more than one value for each channel, not shape ", shape);
  const Expr mean = mean_along(detach(call.x), others);
  const Expr centred = detach(call.x) - broadcast(mean, shape);
  const Expr variance = sum(centred * centred, others) / scalar(count - 1, mean);
  return {call.scaled_and_shifted(normalized(call.x, others, options.eps, true)),
          Call::finish(drop_dims(mean, others)), Call::finish(drop_dims(variance, others))};
}

Tensor vector_norm(In x, Dims dims, VectorNormOptions options) {
  Call call("vector_norm", x);
  const Expr given = call.take(x);
  const Expr wide = to_compute(given);
  const DimMask along = call.dims(given, dims);
  const double order = options.order;
  call.require(!std::isnan(order), "the order is NaN");
  call.require(count_along(given, along) > 0 || (order >= 0 && order < INFINITY), "the order ",
               order, " has no value for the empty dims of shape ", given->shape);
  const Expr y = order == 0          ? sum(cast(detach(wide) != 0, wide->dtype), along)
                 : std::isinf(order) ? reduce(order > 0 ? Op::max : Op::min, abs(wide), along)
                                     : norm_along(wide, along, order);
  return Call::finish(cast(options.keepdim ? y : drop_dims(y, along), floating(given->dtype)));
}

Tensor softmax(In x, int dim) { return along_dim("softmax", x, dim, softmax_of); }
Tensor log_softmax(In x, int dim) { return along_dim("log_softmax", x, dim, log_softmax_of); }

Tensor layer_norm(In x, NormOptions options) { return norm("layer_norm", x, options, true); }
Tensor rms_norm(In x, NormOptions options) { return norm("rms_norm", x, options, false); }

}  // namespace lazyfuse
