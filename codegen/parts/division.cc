#include "codegen/parts/division.h"

#include "codegen/parts/reduce.h"

namespace lazyfuse::codegen {
namespace {

using ir::Op;

constexpr int kFractionBits = 23;

constexpr int bits_of_power(int exponent) { return (127 + exponent) << kFractionBits; }

// Nothing overflows or underflows in the correction for a divisor from 2^-24 to 2^24, and dividends
// that are 0 or from 2^-100 to 2^100.
Val is_safe_divisor(Val bits) {
  return bits - bits_of_power(-24) < bits_of_power(24) - bits_of_power(-24);
}

Val are_safe_dividends(Val dividends) {
  const Val sizes = bitcast(dividends, uint32) & INT32_MAX;
  return (combine_lanes(Op::max, sizes) < bits_of_power(100)) &
         !(combine_lanes(Op::min, sizes - 1) < bits_of_power(-100));
}

}  // namespace

// The product with a rounded reciprocal, corrected once by its remainder, is the rounded quotient
// (Brisebarre, Muller and Raina, 2004). For a power of two the product is that already.
Val divide_by_scalar(Val dividend, Val divisor) {
  Builder& b = *dividend.builder;
  const auto negated = [&](Val x) { return b.compute(Op::neg, float32, {x}); };
  const Val bits = bitcast(divisor, uint32);
  const Val reciprocal = apply(Op::div, b.constant(float32, bits_of_power(0)), divisor);
  const Val product = dividend * reciprocal;
  const Val quotient = b.variable(product);
  const Val is_power = equal(bits & ((1 << kFractionBits) - 1), 0);
  b.when(!(is_power & is_safe_divisor(bits)), [&] {
    const Val excess = b.compute(Op::fma, float32, {product, divisor, negated(dividend)});
    b.assign(quotient, b.compute(Op::fma, float32, {negated(excess), reciprocal, product}));
    b.when(!(is_safe_divisor(bits) & are_safe_dividends(dividend)),
           [&] { b.assign(quotient, apply(Op::div, dividend, divisor)); });
  });
  return b.read(quotient);
}

// The stand-in's quotient is finite but for a divisor of 0, so its product with the 0 is right.
Val divide_past_zeros(Val dividend, Val divisor) {
  const Val is_zero = equal(dividend, 0);
  const Val stand_in = dividend.builder->constant(float32, bits_of_power(-30));
  const Val quotient = apply(Op::div, select(is_zero, stand_in, dividend), divisor);
  return select(is_zero, dividend * quotient, quotient);
}

Val root_past_zeros(Val x) {
  const Val is_zero = equal(x, 0);
  return select(is_zero, x, x.builder->compute(Op::sqrt, float32, {select(!is_zero, x, 1)}));
}

}  // namespace lazyfuse::codegen
