#include "frontend/ops/formulas.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "frontend/eval/evaluate.h"
#include "frontend/eval/host_data.h"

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

Exponentials::Exponentials(const Expr& x, DimMask dims) {
  const Expr peak = peak_along(x, dims);
  shifted = x - broadcast(where(peak == -INFINITY, 0, peak), x->shape);
  weights = exp(shifted);
  total = sum(weights, dims);
}

Expr Exponentials::divisor() const { return where(total == 0, 1, total); }

Expr logistic(const Expr& x) {
  return with_gradient(1 / (1 + exp(-detach(x))), x,
                       [](const Expr& dy, const Expr&, const Expr& y) { return dy * y * (1 - y); });
}

Expr log_one_plus_exp(const Expr& x) {
  const Expr v = detach(x);
  return with_gradient(max(v, 0) + apply(Op::log1p, exp(-abs(v))), x,
                       [](const Expr& dy, const Expr& x, const Expr&) { return dy * logistic(x); });
}

// Divides the magnitudes by the round-up method of Granlund and Montgomery, in words of 32 or 64
// bits. The divisor shows only in scalars, so every divisor shares one kernel.
Division divide_by_number(const Expr& x, WideInt divisor) {
  const bool is_signed = ir::is_signed(x->dtype);
  const DType word = ir::bit_width(x->dtype) <= 32 ? uint32 : uint64;
  const int width = ir::bit_width(word);
  const auto number = [&](auto value) {
    return scalar(ir::convert(static_cast<ir::Bits>(value), uint64, word), word, x->device);
  };

  const auto magnitude = static_cast<uint64_t>(divisor < 0 ? -divisor : divisor);
  WideInt multiplier = 0;
  int first_shift = width;  // For a divisor of 0, this shifts everything out.
  int second_shift = 0;
  if (magnitude != 0) {
    const auto bits = static_cast<int>(std::bit_width(magnitude - 1));
    multiplier = (((WideInt{1} << bits) - magnitude) << width) / magnitude + 1;
    first_shift = std::min(bits, 1);
    second_shift = bits - first_shift;
  }

  const Expr n = cast(is_signed ? abs(cast(x, word == uint32 ? int32 : int64)) : x, word);
  const Expr high = apply(Op::mul_high, n, number(multiplier));
  Expr quotient = (high + ((n - high) >> number(first_shift))) >> number(second_shift);
  Expr remainder = (n & number(magnitude == 0 ? 0 : -1)) - quotient * number(magnitude);
  if (is_signed) {
    const Expr negative = x < 0;
    quotient = where(negative, -quotient, quotient) * number(divisor < 0 ? -1 : 1);
    remainder = where(negative, -remainder, remainder);
  }
  return {cast(quotient, x->dtype), cast(remainder, x->dtype)};
}

// The complement of a negative number divides to the complement of its quotient, rounded down.
Division floor_divide_by_number(const Expr& x, WideInt divisor) {
  const DType word = ir::bit_width(x->dtype) <= 32 ? uint32 : uint64;
  const auto number = [&](WideInt value) {
    return scalar(ir::convert(static_cast<ir::Bits>(value), uint64, word), word, x->device);
  };
  const WideInt magnitude = divisor < 0 ? -divisor : divisor;
  const Expr sign = cast(x >> literal(ir::bit_width(x->dtype) - 1, x), word);
  const auto [quotient, remainder] = divide_by_number(cast(x, word) ^ sign, magnitude);
  const Expr rest =
      ((remainder ^ sign) + (sign & number(magnitude))) & number(magnitude == 0 ? 0 : -1);

  // A negative divisor rounds the other way.
  const Expr is_exact = rest == 0;
  const Expr rounded = (quotient ^ sign) + where(is_exact, 0, number(divisor < 0 ? 1 : 0));
  return {cast(rounded * number(divisor == 0 ? 0 : divisor / magnitude), x->dtype),
          cast(rest + where(is_exact, 0, number(std::min<WideInt>(divisor, 0))), x->dtype)};
}

Expr copy_to(const Expr& x, Device device) {
  if (x->device == device) return x;
  require_device(device);
  return with_gradient(
      {upload(download(x.node).data(), x->dtype, x->shape, device)}, x,
      [](const Expr& dy, const Expr& x, const Expr&) { return copy_to(dy, x->device); });
}

}  // namespace lazyfuse::frontend
