// The elementwise ops of one operand.
#include <limits>

#include "frontend/call.h"
#include "lazyfuse/elementwise.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

namespace {

Tensor map(const char* name, const In& x, auto formula) {
  Call call(name, x);
  return Call::finish(formula(call.take(x)));
}

// Throws for a dtype that the primitive does not take.
Tensor strict(const char* name, Op op, const In& x) {
  Call call(name, x);
  const Expr given = call.take(x);
  call.require(ir::accepts(op, given->dtype), "does not take ", given->dtype);
  return Call::finish(apply(op, given));
}

// Leaves those dtypes as they are: an integer is its own floor, and a bool its own magnitude.
Tensor lenient(Op op, const In& x) {
  return map(ir::name(op), x,
             [op](const Expr& v) { return ir::accepts(op, v->dtype) ? apply(op, v) : v; });
}

// Converts them to float32.
Tensor real(Op op, const In& x) {
  return map(ir::name(op), x,
             [op](const Expr& v) { return apply(op, cast(v, floating(v->dtype))); });
}

// A question about floats, which has one answer for all other dtypes.
Tensor classify(const char* name, const In& x, bool of_others, auto question) {
  return map(name, x, [&](const Expr& v) {
    return ir::is_float(v->dtype) ? question(detach(v))
                                  : literal(of_others ? 1 : 0, bool_, v->device, v->shape);
  });
}

}  // namespace

Tensor operator-(In x) { return strict("operator-", Op::neg, x); }
Tensor operator~(In x) { return strict("operator~", Op::bit_not, x); }

Tensor operator!(In x) {
  return map("operator!", x, [](const Expr& v) { return v == 0; });
}

Tensor abs(In x) { return lenient(Op::abs, x); }
Tensor floor(In x) { return lenient(Op::floor, x); }
Tensor ceil(In x) { return lenient(Op::ceil, x); }
Tensor round(In x) { return lenient(Op::round, x); }
Tensor trunc(In x) { return lenient(Op::trunc, x); }

Tensor sign(In x) {
  return map("sign", x, [](const Expr& v) { return sign(v); });
}

Tensor square(In x) {
  return map("square", x, [](const Expr& v) {
    if (v->dtype == bool_) return v;
    const Expr same = detach(v);
    return with_gradient(same * same, v,
                         [](const Expr& dy, const Expr& x, const Expr&) { return dy * x * 2; });
  });
}

Tensor rsqrt(In x) {
  return map("rsqrt", x, [](const Expr& v) {
    const Expr wide = to_compute(v);
    const auto gradient = [](const Expr& dy, const Expr&, const Expr& y) {
      return dy * -0.5 * y * y * y;  // In this order no step is larger than both ends.
    };
    return cast(with_gradient(1 / sqrt(detach(wide)), wide, gradient), floating(v->dtype));
  });
}

Tensor reciprocal(In x) {
  return map("reciprocal", x, [](const Expr& v) {
    const Expr wide = to_compute(v);
    const auto gradient = [](const Expr& dy, const Expr&, const Expr& y) { return -dy * y * y; };
    return cast(with_gradient(1 / detach(wide), wide, gradient), floating(v->dtype));
  });
}

Tensor sqrt(In x) { return real(Op::sqrt, x); }
Tensor exp(In x) { return real(Op::exp, x); }
Tensor exp2(In x) { return real(Op::exp2, x); }
Tensor expm1(In x) { return real(Op::expm1, x); }
Tensor log(In x) { return real(Op::log, x); }
Tensor log2(In x) { return real(Op::log2, x); }
Tensor log10(In x) { return real(Op::log10, x); }
Tensor log1p(In x) { return real(Op::log1p, x); }
Tensor sin(In x) { return real(Op::sin, x); }
Tensor cos(In x) { return real(Op::cos, x); }
Tensor tan(In x) { return real(Op::tan, x); }
Tensor asin(In x) { return real(Op::asin, x); }
Tensor acos(In x) { return real(Op::acos, x); }
Tensor atan(In x) { return real(Op::atan, x); }
Tensor sinh(In x) { return real(Op::sinh, x); }
Tensor cosh(In x) { return real(Op::cosh, x); }
Tensor tanh(In x) { return real(Op::tanh, x); }
Tensor erf(In x) { return real(Op::erf, x); }
Tensor erfc(In x) { return real(Op::erfc, x); }
Tensor lgamma(In x) { return real(Op::lgamma, x); }

Tensor isnan(In x) {
  return classify("isnan", x, false, [](const Expr& v) { return isnan(v); });
}

Tensor isinf(In x) {
  return classify("isinf", x, false, [](const Expr& v) { return isinf(v); });
}

Tensor isfinite(In x) {
  return classify("isfinite", x, true,
                  [](const Expr& v) { return abs(v) < std::numeric_limits<double>::infinity(); });
}

Tensor bitcast(In x, DType dtype) {
  Call call("bitcast", x);
  const Expr given = call.take(x);
  call.checked(dtype);
  call.require(
      element_size(given->dtype) == element_size(dtype) && given->dtype != bool_ && dtype != bool_,
      "needs two dtypes of one size, neither of them bool, not ", given->dtype, " and ", dtype);
  return Call::finish(bitcast(given, dtype));
}

}  // namespace lazyfuse
