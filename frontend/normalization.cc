// Softmax and the norms. Each has a gradient rule of its own, whose reductions do not wait for
// each other and which divides once for each row.
#include <optional>

#include "frontend/call.h"
#include "frontend/formulas.h"
#include "lazyfuse/reductions.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

namespace {

Expr minus_peak(const Expr& x, DimMask row) { return x - broadcast(peak_along(x, row), x->shape); }

Expr softmax_of(const Expr& x, DimMask row) {
  const Expr weights = exp(minus_peak(detach(x), row));
  const Expr value = weights * broadcast(1 / sum(weights, row), x->shape);
  return with_gradient(value, x, [row](const Expr& dy, const Expr&, const Expr& y) {
    return y * (dy - broadcast(sum(dy * y, row), y->shape));
  });
}

Expr log_softmax_of(const Expr& x, DimMask row) {
  const Expr shifted = minus_peak(x, row);
  const Expr weights = exp(shifted);
  const Expr total = sum(weights, row);
  const auto gradient = [row, weights, total](const Expr& dy, const Expr& x, const Expr&) {
    return dy - weights * broadcast(sum(broadcast(dy, x->shape), row) / total, x->shape);
  };
  return with_gradient(shifted - broadcast(log(total), x->shape), x, gradient);
}

Tensor along_dim(const char* name, const In& x, int dim, Expr (*formula)(const Expr&, DimMask)) {
  Call call(name, x);
  const Expr given = call.take(x);
  const Expr result = formula(to_compute(given), call.dims(given, dim));
  return Call::finish(cast(result, floating(given->dtype)));
}

Expr normalized(const Expr& x, DimMask row, double eps, bool centre) {
  const auto mean = [row, shape = x->shape](const Expr& each) {
    return broadcast(mean_along(broadcast(each, shape), row), shape);
  };
  const Expr centred = centre ? x - mean(x) : x;
  const Expr per_row = 1 / sqrt(mean_along(centred * centred, row) + scalar(eps, x));
  const Expr scale = broadcast(per_row, x->shape);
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
