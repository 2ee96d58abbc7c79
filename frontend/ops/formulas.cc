#include "frontend/ops/formulas.h"

#include <cmath>

namespace lazyfuse::frontend {

using namespace ir::expr;

int64_t count_along(const Expr& x, DimMask dims) {
  int64_t count = 1;
  for (int dim = 0; dim < x.ndim(); ++dim) {
    if (contains(dims, dim)) count *= x->shape[dim];
  }
  return count;
}

Expr drop_dims(const Expr& x, DimMask dims) {
  Shape shape;
  for (int dim = 0; dim < x.ndim(); ++dim) {
    if (!contains(dims, dim)) shape.push_back(x->shape[dim]);
  }
  return reshape(x, shape);
}

namespace {

// The value divides, so that the mean of equal numbers is that number wherever their sum is exact.
Expr plain_mean(const Expr& x, DimMask dims) {
  return sum(detach(x), dims) / scalar(static_cast<double>(count_along(x, dims)), x);
}

Expr as_mean_of(const Expr& value, const Expr& x, DimMask dims) {
  const auto count = static_cast<double>(count_along(x, dims));
  return with_gradient(value, x, [count](const Expr& dy, const Expr& x, const Expr&) {
    return spread(dy * scalar(1 / count, dy), x->shape);
  });
}

}  // namespace

Expr mean_along(const Expr& x, DimMask dims) { return as_mean_of(plain_mean(x, dims), x, dims); }

Expr finite_or(const Expr& plain, const Expr& otherwise) {
  return where(abs(plain) < INFINITY, plain, otherwise);
}

Expr mean_of_any(const Expr& x, DimMask dims) {
  const Expr of_large = plain_mean(detach(x) * kShrink, dims) * (1 / kShrink);
  return as_mean_of(finite_or(plain_mean(x, dims), of_large), x, dims);
}

Expr peak_along(const Expr& x, DimMask dims) { return reduce(Op::max, detach(x), dims); }

Expr below_peak(const Expr& x, DimMask dims) {
  const Expr peak = peak_along(x, dims);
  return x - broadcast(where(peak == -INFINITY, 0, peak), x->shape);
}

Expr quick_power(const Expr& x, const Expr& rate, const Expr& offset) {
  const Expr factor = spread(rate, x->shape);
  const Expr term = spread(offset, x->shape);
  return apply(Op::exp2_flushed, record(Op::fma, {&x, &factor, &term}));
}

Exponentials::Exponentials(const Expr& x, DimMask dims)
    : shifted(below_peak(x, dims)), weights(exp(shifted)), total(sum(weights, dims)) {}

Expr as_divisor(const Expr& total) { return where(total == 0, 1, total); }

Expr softmax_cotangent(const Expr& dy, const Expr& y, DimMask dims) {
  return y * (dy - broadcast(sum(dy * y, dims), y->shape));
}

Expr logistic(const Expr& x) {
  return with_gradient(1 / (1 + exp(-detach(x))), x,
                       [](const Expr& dy, const Expr&, const Expr& y) { return dy * y * (1 - y); });
}

Expr log_one_plus_exp(const Expr& x) {
  const Expr v = detach(x);
  return with_gradient(max(v, 0) + apply(Op::log1p, exp(-abs(v))), x,
                       [](const Expr& dy, const Expr& x, const Expr&) { return dy * logistic(x); });
}

}  // namespace lazyfuse::frontend
