#include "lazyfuse/activations.h"

#include <cmath>
#include <numbers>
#include <utility>

#include "frontend/call.h"
#include "frontend/ops/formulas.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

namespace {

// A call of an activation, whose formula works on `x`.
class Activation : public Call {
 public:
  enum class Integers : uint8_t { become_floats, stay };

  Activation(const char* op, const In& input, Integers integers = Integers::become_floats)
      : Call(op, input), x(take(input)) {
    dtype_ = integers == Integers::stay ? x->dtype : floating(x->dtype);
    x = cast(x, widened(dtype_));
  }

  Expr number(double value) const { return ir::expr::scalar(value, x); }

  // For a formula whose own derivative is right, and lean.
  Tensor finish(const Expr& y) const { return Call::finish(cast(y, dtype_)); }

  // For `value(x)` with the cotangent `gradient(dy, x)`.
  Tensor finish(auto value, auto gradient) const {
    return finish(with_gradient(
        value(detach(x)), x,
        [gradient](const Expr& dy, const Expr& x, const Expr&) { return gradient(dy, x); }));
  }

  Expr x;

 private:
  DType dtype_;
};

Tensor limit_between(const Activation& call, const Expr& low, const Expr& high) {
  return call.finish(
      [&](const Expr& x) { return where(x < low, low, where(x > high, high, x)); },
      [low, high](const Expr& dy, const Expr& x) { return where((x > low) & (x < high), dy, 0); });
}

// relu6(x + 3) / 6 of an `x` that is at least -3. It reaches 1 exactly.
Expr ramp(const Expr& x) { return min(x + 3, 6) * (1.0 / 6); }

// `x` times a gate that rises from 0 to 1. Far out the gate and its slope are exactly 0 or 1, and
// must not meet an infinity: so `gradient(x, near)` also gets an `x` that stops there.
Tensor gated(const Activation& call, auto gate, auto gradient) {
  constexpr double kFar = 1000;
  return call.finish([&](const Expr& x) { return max(x, -kFar) * gate(x); },
                     [gradient](const Expr& dy, const Expr& x) {
                       return dy * gradient(x, min(max(x, -kFar), kFar));
                     });
}

auto passes_outside(Expr lambda) {
  return [lambda = std::move(lambda)](const Expr& dy, const Expr& x) {
    return where(abs(x) > lambda, dy, 0);
  };
}

}  // namespace

Tensor relu(In x) {
  return Activation("relu", x, Activation::Integers::stay)
      .finish([](const Expr& x) { return where(x < 0, 0, x); },
              [](const Expr& dy, const Expr& x) { return where(x <= 0, 0, dy); });
}

Tensor relu6(In x) {
  const Activation call("relu6", x, Activation::Integers::stay);
  return limit_between(call, literal(0, call.x), literal(6, call.x));
}

Tensor hardtanh(In x, double min, double max) {
  const Activation call("hardtanh", x, Activation::Integers::stay);
  call.require(min <= max, "needs min <= max, not ", min, " and ", max);
  return limit_between(call, call.number(min), call.number(max));
}

Tensor hardsigmoid(In x) {
  return Activation("hardsigmoid", x)
      .finish([](const Expr& x) { return ramp(max(x, -3)); },
              [](const Expr& dy, const Expr& x) { return where(abs(x) < 3, dy * (1.0 / 6), 0); });
}

Tensor hardswish(In x) {
  return Activation("hardswish", x)
      .finish(
          [](const Expr& x) {
            const Expr bounded = max(x, -3);  // -inf times 0 would be NaN.
            return bounded * ramp(bounded);
          },
          [](const Expr& dy, const Expr& x) {
            return where(x <= -3, 0, where(x >= 3, dy, dy * ((x + 1.5) * (1.0 / 3))));
          });
}

Tensor hardshrink(In x, double lambda) {
  const Activation call("hardshrink", x);
  const Expr edge = call.number(lambda);
  return call.finish([&](const Expr& x) { return where(abs(x) <= edge, 0, x); },
                     passes_outside(edge));
}

Tensor softshrink(In x, double lambda) {
  const Activation call("softshrink", x);
  call.require(lambda >= 0, "lambda must not be negative, but is ", lambda);
  const Expr edge = call.number(lambda);
  return call.finish(
      [&](const Expr& x) { return where(abs(x) <= edge, 0, where(x > 0, x - edge, x + edge)); },
      passes_outside(edge));
}

Tensor leaky_relu(In x, double slope) {
  const Activation call("leaky_relu", x);
  const auto leak = [factor = call.number(slope)](const Expr& value, const Expr& x) {
    return where(x > 0, value, value * factor);
  };
  // A slope of 0 must not meet -inf.
  const Expr lowest = call.number(slope == 0 ? -1 : -INFINITY);
  return call.finish([&](const Expr& x) { return leak(where(x < lowest, lowest, x), x); }, leak);
}

Tensor elu(In x, double alpha) {
  const Activation call("elu", x);
  const Expr factor = call.number(alpha);
  return call.finish([&](const Expr& x) { return where(x > 0, x, apply(Op::expm1, x) * factor); },
                     [factor](const Expr& dy, const Expr& x) {
                       // An overflow in the unused branch would spoil the second derivative.
                       const Expr positive = x > 0;
                       return where(positive, dy, dy * factor * exp(where(positive, 0, x)));
                     });
}

Tensor softplus(In x, double beta) {
  const Activation call("softplus", x);
  call.require(beta > 0 || beta < 0, "beta must be positive or negative, not ", beta);
  const Expr scale = call.number(beta);
  return call.finish(
      [&](const Expr& x) {
        // Past this the result rounds to x in any dtype, while beta * x may overflow.
        constexpr double kLinearFrom = 40;
        const Expr scaled = x * scale;
        return where(scaled > kLinearFrom, x, log_one_plus_exp(scaled) * call.number(1 / beta));
      },
      [scale](const Expr& dy, const Expr& x) { return dy * logistic(x * scale); });
}

Tensor sigmoid(In x) {
  const Activation call("sigmoid", x);
  return call.finish(logistic(call.x));
}

Tensor silu(In x) {
  return gated(Activation("silu", x), logistic, [](const Expr& x, const Expr& near) {
    const Expr gate = logistic(x);
    return gate * (1 + near * (1 - gate));
  });
}

Tensor log_sigmoid(In x) {
  const Activation call("log_sigmoid", x);
  return call.finish(-log_one_plus_exp(-call.x));
}

// With e = exp(x), the gate is e (e + 2) / (e (e + 2) + 2).
Tensor mish(In x) {
  constexpr double kGateIsOne = 20;
  const auto grown = [](const Expr& x) {
    const Expr e = exp(min(x, kGateIsOne));
    return e * (e + 2);
  };
  const auto gate = [grown](const Expr& x) { return grown(x) / (grown(x) + 2); };
  return gated(Activation("mish", x), gate, [=](const Expr& x, const Expr& near) {
    const Expr shut = where(x > kGateIsOne, 0, 2 / (grown(x) + 2));
    return gate(x) + near * shut * (1 + gate(x)) * logistic(x);
  });
}

Tensor gelu(In x, GeluOptions options) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  constexpr double kSlope = sqrt2 * inv_sqrtpi;  // Of either curve at 0.
  constexpr double kCubic = 0.044715;
  const auto curve = [options](const Expr& x) {
    return options.approximate ? apply(Op::tanh, x * kSlope * (1 + kCubic * (x * x)))
                               : apply(Op::erf, x * (1 / sqrt2));
  };
  const auto gate = [curve](const Expr& x) { return 0.5 * (1 + curve(x)); };
  return gated(Activation("gelu", x), gate, [=](const Expr& x, const Expr& near) {
    const Expr squared = near * near;
    if (!options.approximate) return gate(x) + near * (kSlope / 2) * exp(squared * -0.5);
    const Expr level = curve(x);
    return 0.5 * (1 + level) +
           near * (1 - level * level) * (kSlope / 2 + 1.5 * kSlope * kCubic * squared);
  });
}

}  // namespace lazyfuse
