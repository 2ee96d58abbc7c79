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

Val reciprocal_of(Val divisor) {
  return apply(Op::div, divisor.builder->constant(float32, bits_of_power(0)), divisor);
}

// The product with a rounded reciprocal, corrected once by its remainder, is the rounded quotient
// (Brisebarre, Muller and Raina, 2004). A negative divisor may lose the sign of a 0.
Val corrected(Val dividend, Val divisor) {
  Builder& b = *dividend.builder;
  const auto negated = [&](Val x) { return b.compute(Op::neg, float32, {x}); };
  const Val reciprocal = reciprocal_of(divisor);
  const Val product = dividend * reciprocal;
  const Val excess = b.compute(Op::fma, float32, {product, divisor, negated(dividend)});
  return b.compute(Op::fma, float32, {negated(excess), reciprocal, product});
}

}  // namespace

// For a power of two the product needs no correction.
Val divide_by_scalar(Val dividend, Val divisor) {
  Builder& b = *dividend.builder;
  const Val bits = bitcast(divisor, uint32);
  const Val quotient = b.variable(dividend * reciprocal_of(divisor));
  const Val is_power = equal(bits & ((1 << kFractionBits) - 1), 0);
  b.when(!(is_power & is_safe_divisor(bits)), [&] {
    b.assign(quotient, corrected(dividend, divisor));
    b.when(!(is_safe_divisor(bits) & are_safe_dividends(dividend)),
           [&] { b.assign(quotient, apply(Op::div, dividend, divisor)); });
  });
  return b.read(quotient);
}

Val divide_by_vector(Val dividend, Val divisor) {
  Builder& b = *dividend.builder;
  const Val sign = bitcast(dividend * reciprocal_of(divisor), int32) & INT32_MIN;
  const Val quotient =
      b.variable(bitcast(bitcast(corrected(dividend, divisor), int32) | sign, float32));
  const Val sizes = bitcast(divisor, uint32) & INT32_MAX;
  const Val is_safe = is_safe_divisor(combine_lanes(Op::min, sizes)) &
                      is_safe_divisor(combine_lanes(Op::max, sizes));
  b.when(!(is_safe & are_safe_dividends(dividend)),
         [&] { b.assign(quotient, apply(Op::div, dividend, divisor)); });
  return b.read(quotient);
}

}  // namespace lazyfuse::codegen
