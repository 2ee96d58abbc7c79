// Elementwise functions that need a formula to keep their digits and their range.
#include <cmath>
#include <numbers>

#include "frontend/call.h"
#include "frontend/ops/formulas.h"
#include "lazyfuse/elementwise.h"
#include "passes/autodiff/digamma.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

namespace {

// Past this, 1 changes neither the square of a number nor its logarithm.
constexpr double kLarge = 0x1p28;

// `value(x)`, whose cotangent is `gradient(dy, x, y)`.
Tensor curve(const char* name, const In& input, auto value, auto gradient) {
  Call call(name, input);
  const Expr given = call.take(input);
  const Expr x = to_compute(given);
  return Call::finish(cast(with_gradient(value(detach(x)), x, gradient), floating(given->dtype)));
}

// `value(a, b)`, whose cotangent for one operand is `partial(at, operand)`.
Tensor surface(const char* name, const Operand& first, const Operand& second, auto value,
               auto partial) {
  Call call(name, first);
  const DType dtype = floating(call.common_dtype({&first, &second}));
  Expr a = widen(call.take(first, dtype));
  Expr b = widen(call.take(second, dtype));
  call.broadcast({&a, &b});
  const Expr y = with_rule(value(detach(a), detach(b)), {a, b}, [partial](const Pullback& at) {
    return at.elementwise([&](int operand) { return partial(at, operand); });
  });
  return Call::finish(cast(y, dtype));
}

Expr bits_of(const Expr& x) { return bitcast(x, x->dtype == float64 ? int64 : int32); }

Expr with_sign_of(const Expr& size, const Expr& model) {
  return where(bits_of(model) < 0, -size, size);
}

Expr log_of_twice(const Expr& x) { return log(x) + std::numbers::ln2; }

// Winitzki's estimate is right to three digits, and each of Halley's steps triples that.
Expr inverse_erf(const Expr& x) {
  constexpr double kShape = 0.147;
  const Expr size = abs(x);
  const Expr depth = -log((1 - size) * (1 + size));
  const Expr middle = 2 / (std::numbers::pi * kShape) - depth * 0.5;
  const Expr part = depth * (1 / kShape);
  Expr y = sqrt(part / (sqrt(middle * middle + part) + middle));
  for (int step = 0; step < (x->dtype == float64 ? 3 : 2); ++step) {
    // Near 1, only what is left to 1 has the digits.
    const Expr excess =
        where(size > 0.5, (1 - size) - apply(Op::erfc, y), apply(Op::erf, y) - size);
    y = y - excess / ((2 * std::numbers::inv_sqrtpi) * exp(-(y * y)) + y * excess);
  }
  return with_sign_of(where(size == 1, INFINITY, abs(y)), x);
}

// Of float64 that hold 16-bit floats, so the product is exact. An inexact sum gets an odd last bit,
// and then rounds to 16 bits as the exact one would.
Expr multiply_add_to_odd(const Expr& a, const Expr& b, const Expr& c) {
  const Expr product = a * b;
  const Expr total = product + c;
  const Expr kept = total - product;
  const Expr lost = (product - (total - kept)) + (c - kept);
  const Expr bits = bits_of(total);
  const Expr truncated = where((lost < 0) ^ (total < 0), bits - 1, bits);
  return where(abs(lost) > 0, bitcast(truncated | 1, float64), total);
}

}  // namespace

Tensor asinh(In x) {
  const auto value = [](const Expr& v) {
    const Expr size = abs(v);
    const Expr square = size * size;
    const Expr near = apply(Op::log1p, size + square / (1 + sqrt(1 + square)));
    return with_sign_of(where(size > kLarge, log_of_twice(size), near), v);
  };
  return curve("asinh", x, value, [](const Expr& dy, const Expr& v, const Expr&) {
    const Expr near = min(abs(v), kLarge);
    return dy / where(abs(v) > kLarge, abs(v), sqrt(1 + near * near));
  });
}

Tensor acosh(In x) {
  const auto value = [](const Expr& v) {
    const Expr near = apply(Op::log1p, (v - 1) + sqrt(v - 1) * sqrt(v + 1));
    return where(v > kLarge, log_of_twice(v), near);
  };
  return curve("acosh", x, value, [](const Expr& dy, const Expr& v, const Expr&) {
    return dy / sqrt(v - 1) / sqrt(v + 1);
  });
}

Tensor atanh(In x) {
  const auto value = [](const Expr& v) {
    const Expr size = abs(v);
    const Expr of_size = 0.5 * apply(Op::log1p, 2 * size / (1 - size));
    return with_sign_of(where(size > 1, NAN, of_size), v);
  };
  return curve("atanh", x, value,
               [](const Expr& dy, const Expr& v, const Expr&) { return dy / (1 - v) / (1 + v); });
}

Tensor erfinv(In x) {
  return curve("erfinv", x, inverse_erf, [](const Expr& dy, const Expr&, const Expr& y) {
    return dy * (0.5 / std::numbers::inv_sqrtpi) * exp(y * y);
  });
}

Tensor digamma(In x) {
  Call call("digamma", x);
  const Expr given = call.take(x);
  return Call::finish(cast(passes::digamma(to_compute(given)), floating(given->dtype)));
}

Tensor hypot(Operand a, Operand b) {
  const auto value = [](const Expr& x, const Expr& y) {
    const Expr scale = scale_for_squares(max(abs(x), abs(y)));
    const Expr across = x * scale;
    const Expr up = y * scale;
    return where(isinf(x) | isinf(y), INFINITY, sqrt(across * across + up * up) / scale);
  };
  return surface("hypot", a, b, value, [](const Pullback& at, int operand) {
    return at.dy() * (at.x(operand) / at.y());
  });
}

Tensor logaddexp(Operand a, Operand b) {
  const auto value = [](const Expr& x, const Expr& y) {
    const Expr gap = where(x == y, 0, abs(x - y));  // Equal infinities have no difference.
    return max(x, y) + apply(Op::log1p, exp(-gap));
  };
  return surface("logaddexp", a, b, value, [](const Pullback& at, int operand) {
    return at.dy() * logistic(at.x(operand) - at.x(1 - operand));
  });
}

Tensor copysign(Operand a, Operand b) {
  const auto value = [](const Expr& x, const Expr& y) { return with_sign_of(abs(x), y); };
  return surface("copysign", a, b, value, [](const Pullback& at, int operand) {
    return operand == 0 ? at.dy() * sign(at.x()) * sign(at.y()) : literal(0, at.y());
  });
}

Tensor fma(Operand a, Operand b, Operand c) {
  Call call("fma", a);
  const DType dtype = call.common_dtype({&a, &b, &c});
  call.require(dtype != bool_, "does not take bool");
  Expr x = call.take(a, dtype);
  Expr y = call.take(b, dtype);
  Expr z = call.take(c, dtype);
  call.broadcast({&x, &y, &z});
  if (ir::is_integer(dtype)) return Call::finish(x * y + z);
  if (!ir::is_half(dtype)) return Call::finish(record(Op::fma, {&x, &y, &z}));

  const auto exact = [](const Expr& each) { return cast(detach(each), float64); };
  const Expr value = cast(multiply_add_to_odd(exact(x), exact(y), exact(z)), dtype);
  return Call::finish(with_rule(value, {x, y, z}, [](const Pullback& at) {
    return at.elementwise(
        [&](int operand) { return operand == 2 ? at.dy() : at.dy() * at.x(1 - operand); });
  }));
}

}  // namespace lazyfuse
