// Softmax and the norms. Each has a gradient rule of its own, whose reductions do not wait for
// each other and which divides once for each row.
#include <algorithm>
#include <cmath>
#include <optional>

#include "frontend/call.h"
#include "frontend/ops/formulas.h"
#include "lazyfuse/reductions.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

namespace {

Expr softmax_of(const Expr& x, DimMask row) {
  const Expr peak = peak_along(x, row);
  const Expr weights = exp(detach(x) - broadcast(peak, x->shape));
  const Expr value = weights * broadcast(1 / sum(weights, row), x->shape);
  return with_gradient(value, x, [row, peak](const Expr& dy, const Expr&, const Expr& y) {
    // A row that is masked entirely is NaN, which must not reach the gradients of the others.
    const Expr shares = where(broadcast(peak == -INFINITY, y->shape), 0, y);
    return shares * (dy - broadcast(sum(dy * shares, row), y->shape));
  });
}

Expr log_softmax_of(const Expr& x, DimMask row) {
  const Exponentials of(x, row);
  const auto gradient = [row, of](const Expr& dy, const Expr& x, const Expr&) {
    return dy - of.weights * broadcast(sum(broadcast(dy, x->shape), row) / of.divisor(), x->shape);
  };
  return with_gradient(of.shifted - broadcast(log(of.total), x->shape), x, gradient);
}

Tensor along_dim(const char* name, const In& x, int dim, Expr (*formula)(const Expr&, DimMask)) {
  Call call(name, x);
  const Expr given = call.take(x);
  const Expr result = formula(to_compute(given), call.dims(given, dim));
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

Tensor norm(const char* name, const In& input, const NormOptions& options, bool centre) {
  Call call(name, input);
  const Expr given = call.take(input);
  call.require(options.dims >= 1 && options.dims <= given.ndim(), "cannot normalise the last ",
               options.dims, " dims of shape ", given->shape);
  call.require(options.eps >= 0, "eps must not be negative, but is ", options.eps);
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

}  // namespace

Tensor softmax(In x, int dim) { return along_dim("softmax", x, dim, softmax_of); }
Tensor log_softmax(In x, int dim) { return along_dim("log_softmax", x, dim, log_softmax_of); }

Tensor layer_norm(In x, NormOptions options) { return norm("layer_norm", x, options, true); }
Tensor rms_norm(In x, NormOptions options) { return norm("rms_norm", x, options, false); }

}  // namespace lazyfuse
