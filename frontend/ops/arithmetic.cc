// The elementwise ops of two or more operands.
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>

#include "frontend/call.h"
#include "frontend/ops/division.h"
#include "lazyfuse/elementwise.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

namespace {

std::optional<Scalar> number_in(const Operand& operand) {
  if (Access::tensor(operand) != nullptr) return std::nullopt;
  return Access::number(operand);
}

// Where rounding a quotient down differs from truncating it.
Expr rounds_down(const Expr& remainder, const Expr& divisor) {
  return (remainder != 0) & ((remainder < 0) ^ (divisor < 0));
}

// A call with two operands.
class Binary : public Call {
 public:
  Binary(const char* op, const Operand& first, const Operand& second)
      : Call(op, first), dtype(common_dtype({&first, &second})), first_(first), second_(second) {}

  // The operands, converted and broadcast.
  std::pair<Expr, Expr> operands(DType as) {
    Expr a = take(first_, as);
    Expr b = take(second_, as);
    broadcast({&a, &b});
    return {std::move(a), std::move(b)};
  }

  void require_defined(Op op) const { require(ir::accepts(op, dtype), "does not take ", dtype); }

  Tensor primitive(Op op) {
    require_defined(op);
    const auto [a, b] = operands(dtype);
    return finish(apply(op, a, b));
  }

  // As `primitive`, but a number keeps the range and digits of a float32 beside a 16-bit float, so
  // that `x * 1e5` and `x / 1e5` work on float16.
  Tensor scaling(Op op) {
    if (!ir::is_half(dtype) || !(number_in(first_) || number_in(second_))) return primitive(op);
    const auto [a, b] = operands(float32);
    return finish(cast(apply(op, a, b), dtype));
  }

  // Of integers; both truncate.
  Division divide(const Expr& a, const Expr& b) const {
    const std::optional<Scalar> divisor = number_in(second_);
    return divisor ? divide_by_number(a, to_integer(*divisor)) : Division{a / b, a % b};
  }

  // Of integers; the quotient rounds down.
  Division floor_divide(const Expr& a, const Expr& b) const {
    if (!ir::is_signed(dtype)) return divide(a, b);
    const std::optional<Scalar> divisor = number_in(second_);
    if (divisor) return floor_divide_by_number(a, to_integer(*divisor));
    const auto [quotient, rest] = divide(a, b);
    const Expr differs = rounds_down(rest, b);
    return {where(differs, quotient - 1, quotient), where(differs, rest + b, rest)};
  }

  DType dtype;  // Of the result.

 private:
  const Operand& first_;
  const Operand& second_;
};

Tensor compare(const char* name, Op op, const Operand& a, const Operand& b) {
  Binary call(name, a, b);
  const auto outside = [&](const std::optional<Scalar>& number) {
    return number && ir::is_integer(call.dtype) && !fits(to_integer(*number), call.dtype);
  };
  const std::optional<Scalar> left = number_in(a);
  const std::optional<Scalar> right = number_in(b);
  if (!outside(left) && !outside(right)) return call.primitive(op);

  // A number outside the dtype compares with every element as it does with 0.
  const WideInt x = left ? to_integer(*left) : 0;
  const WideInt y = right ? to_integer(*right) : 0;
  const bool holds = op == Op::equal       ? x == y
                     : op == Op::not_equal ? x != y
                     : op == Op::less      ? x < y
                                           : x <= y;
  const Tensor* tensor = Access::tensor(left ? b : a);
  return Call::finish(call.scalar(holds, bool_, tensor != nullptr ? tensor->shape() : Shape{}));
}

Tensor logical(const char* name, Op op, const Operand& a, const Operand& b) {
  Call call(name, a);
  for (const Operand* operand : {&a, &b}) call.common_dtype({operand});  // Finds the device.
  Expr x = call.take(a, bool_);
  Expr y = call.take(b, bool_);
  call.broadcast({&x, &y});
  return Call::finish(apply(op, x, y));
}

Tensor truncated_remainder(const char* name, const Operand& a, const Operand& b) {
  Binary call(name, a, b);
  if (!ir::is_integer(call.dtype)) return call.primitive(Op::rem);
  const auto [x, y] = call.operands(call.dtype);
  return Call::finish(call.divide(x, y).remainder);
}

// floor(a / b) would be wrong where a / b rounds up to a whole number.
Expr float_floor_divide(const Expr& a, const Expr& b) {
  const Expr remainder = a % b;
  const Expr truncated = (a - remainder) / b;
  const Expr nearly_whole = where(rounds_down(remainder, b), truncated - 1, truncated);
  const Expr below = apply(Op::floor, nearly_whole);
  const Expr whole = where(nearly_whole - below > 0.5, below + 1, below);
  const Expr quotient = a / b;
  return where(b == 0, quotient, where(nearly_whole == 0, quotient * 0, whole));
}

// By squaring, once for each of the exponent's low `bits` bits.
Expr integer_power(const Expr& base, const Expr& exponent, int bits) {
  const Expr zero = literal(0, base);
  const Expr one = literal(1, base);
  Expr square = base;
  Expr result = where((exponent & one) != zero, base, one);
  for (int bit = 1; bit < bits; ++bit) {
    square = square * square;
    result = result * where(((exponent >> bit) & one) != zero, square, one);
  }
  // 1 and -1 go by the exponent's parity, and every other reciprocal truncates to 0.
  if (ir::is_signed(base->dtype)) result = where((exponent < zero) & (abs(base) != one), 0, result);
  return result;
}

// Limits `x` from below (Op::max) or from above (Op::min). Selecting keeps the sign of a zero.
Expr limit(Op op, const Expr& x, const Expr& bound) {
  if (!ir::is_float(x->dtype)) return apply(op, x, bound);
  const Expr v = detach(x);
  const Expr edge = detach(bound);
  const Expr value = where((op == Op::max ? v < edge : v > edge) | isnan(edge), edge, v);
  return with_rule(value, {x, bound}, [op](const Pullback& at) {
    const Expr& high = at.x(op == Op::max ? 0 : 1);  // While `x` is within the bound.
    const Expr& low = at.x(op == Op::max ? 1 : 0);
    return at.elementwise(
        [&](int operand) { return where(operand == 0 ? low <= high : low > high, at.dy(), 0); });
  });
}

Tensor clamp_one_side(const char* name, Op op, const In& x, const Operand& bound) {
  const Operand value(*Access::tensor(x), Access::where(x));
  Binary call(name, value, bound);
  const auto [a, b] = call.operands(call.dtype);
  return Call::finish(limit(op, a, b));
}

Expr take_mask(Call& call, const In& mask) {
  Expr x = call.take(mask);
  call.require(x->dtype == bool_, "the condition must be bool, not ", x);
  return x;
}

Tensor& rebind(Tensor& a, Tensor (*op)(Operand, Operand), const Operand& b) {
  return a = op({a, Access::where(b)}, b);
}

}  // namespace

Tensor operator+(Operand a, Operand b) {
  Binary call("operator+", a, b);
  return call.primitive(call.dtype == bool_ ? Op::bit_or : Op::add);
}

Tensor operator-(Operand a, Operand b) { return Binary("operator-", a, b).primitive(Op::sub); }

Tensor operator*(Operand a, Operand b) {
  Binary call("operator*", a, b);
  return call.scaling(call.dtype == bool_ ? Op::bit_and : Op::mul);
}

Tensor operator/(Operand a, Operand b) {
  Binary call("operator/", a, b);
  if (!ir::is_integer(call.dtype)) return call.scaling(Op::div);
  const auto [x, y] = call.operands(call.dtype);
  return Call::finish(call.divide(x, y).quotient);
}

Tensor operator%(Operand a, Operand b) { return truncated_remainder("operator%", a, b); }
Tensor operator&(Operand a, Operand b) { return Binary("operator&", a, b).primitive(Op::bit_and); }
Tensor operator|(Operand a, Operand b) { return Binary("operator|", a, b).primitive(Op::bit_or); }
Tensor operator^(Operand a, Operand b) { return Binary("operator^", a, b).primitive(Op::bit_xor); }

Tensor operator<<(Operand a, Operand b) {
  return Binary("operator<<", a, b).primitive(Op::shift_left);
}

Tensor operator>>(Operand a, Operand b) {
  return Binary("operator>>", a, b).primitive(Op::shift_right);
}

Tensor& operator+=(Tensor& a, Operand b) { return rebind(a, operator+, b); }
Tensor& operator-=(Tensor& a, Operand b) { return rebind(a, operator-, b); }
Tensor& operator*=(Tensor& a, Operand b) { return rebind(a, operator*, b); }
Tensor& operator/=(Tensor& a, Operand b) { return rebind(a, operator/, b); }
Tensor& operator%=(Tensor& a, Operand b) { return rebind(a, operator%, b); }
Tensor& operator&=(Tensor& a, Operand b) { return rebind(a, operator&, b); }
Tensor& operator|=(Tensor& a, Operand b) { return rebind(a, operator|, b); }
Tensor& operator^=(Tensor& a, Operand b) { return rebind(a, operator^, b); }
Tensor& operator<<=(Tensor& a, Operand b) { return rebind(a, operator<<, b); }
Tensor& operator>>=(Tensor& a, Operand b) { return rebind(a, operator>>, b); }

Tensor operator==(Operand a, Operand b) { return compare("operator==", Op::equal, a, b); }
Tensor operator!=(Operand a, Operand b) { return compare("operator!=", Op::not_equal, a, b); }
Tensor operator<(Operand a, Operand b) { return compare("operator<", Op::less, a, b); }
Tensor operator<=(Operand a, Operand b) { return compare("operator<=", Op::less_equal, a, b); }
Tensor operator>(Operand a, Operand b) { return compare("operator>", Op::less, b, a); }
Tensor operator>=(Operand a, Operand b) { return compare("operator>=", Op::less_equal, b, a); }

Tensor logical_and(Operand a, Operand b) { return logical("logical_and", Op::bit_and, a, b); }
Tensor logical_or(Operand a, Operand b) { return logical("logical_or", Op::bit_or, a, b); }

Tensor maximum(Operand a, Operand b) { return Binary("maximum", a, b).primitive(Op::max); }
Tensor minimum(Operand a, Operand b) { return Binary("minimum", a, b).primitive(Op::min); }

Tensor atan2(Operand y, Operand x) {
  Binary call("atan2", y, x);
  call.dtype = floating(call.dtype);
  return call.primitive(Op::atan2);
}

Tensor true_divide(Operand a, Operand b) {
  Binary call("true_divide", a, b);
  call.dtype = floating(call.dtype);
  return call.scaling(Op::div);
}

Tensor pow(Operand base, Operand exponent) {
  Binary call("pow", base, exponent);
  if (!ir::is_integer(call.dtype)) return call.scaling(Op::pow);
  int bits = ir::bit_width(call.dtype);
  if (const std::optional<Scalar> number = number_in(exponent)) {
    call.require(to_integer(*number) >= 0, call.dtype, " has no negative power such as ", *number);
    // Any base but 0, 1 and -1 has wrapped long before this, so one short chain serves real uses.
    if (to_integer(*number) <= std::numeric_limits<uint8_t>::max()) bits = 8;
  }
  const auto [x, y] = call.operands(call.dtype);
  return Call::finish(integer_power(x, y, bits));
}

Tensor floor_divide(Operand a, Operand b) {
  Binary call("floor_divide", a, b);
  call.require_defined(Op::div);
  const auto [x, y] = call.operands(call.dtype);
  if (ir::is_float(call.dtype)) {
    return Call::finish(cast(float_floor_divide(widen(detach(x)), widen(detach(y))), call.dtype));
  }
  return Call::finish(call.floor_divide(x, y).quotient);
}

Tensor remainder(Operand a, Operand b) {
  Binary call("remainder", a, b);
  call.require_defined(Op::rem);
  const auto [x, y] = call.operands(call.dtype);
  if (!ir::is_float(call.dtype)) return Call::finish(call.floor_divide(x, y).remainder);
  const Expr rest = x % y;
  const auto rule = [](const Pullback& at) {
    return at.elementwise([&](int operand) {
      if (operand == 0) return at.dy();
      const Expr times = float_floor_divide(widen(detach(at.x(0))), widen(detach(at.x(1))));
      return cast(-(widen(at.dy()) * times), at.dy()->dtype);
    });
  };
  return Call::finish(with_rule(where(rounds_down(rest, y), rest + y, rest), {x, y}, rule));
}

Tensor fmod(Operand a, Operand b) { return truncated_remainder("fmod", a, b); }

Tensor where(In condition, Operand a, Operand b) {
  Call call("where", condition);
  Expr mask = take_mask(call, condition);
  const DType dtype = call.common_dtype({&a, &b});
  Expr x = call.take(a, dtype);
  Expr y = call.take(b, dtype);
  call.broadcast({&mask, &x, &y});
  return Call::finish(where(mask, x, y));
}

Tensor masked_fill(In x, In mask, Operand value) {
  Call call("masked_fill", x);
  Expr kept = call.take(x);
  Expr chosen = take_mask(call, mask);
  Expr fill = call.take(value, kept->dtype);
  call.broadcast({&kept, &chosen, &fill});
  return Call::finish(where(chosen, fill, kept));
}

Tensor clamp(In x, Operand min, Operand max) {
  Call call("clamp", x);
  const Operand given(*Access::tensor(x));
  const DType dtype = call.common_dtype({&given, &min, &max});
  Expr value = call.take(given, dtype);
  Expr low = call.take(min, dtype);
  Expr high = call.take(max, dtype);
  call.broadcast({&value, &low, &high});
  return Call::finish(limit(Op::min, limit(Op::max, value, low), high));
}

Tensor clamp_min(In x, Operand min) { return clamp_one_side("clamp_min", Op::max, x, min); }
Tensor clamp_max(In x, Operand max) { return clamp_one_side("clamp_max", Op::min, x, max); }

}  // namespace lazyfuse
