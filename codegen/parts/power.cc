#include "codegen/parts/power.h"

#include <cmath>

namespace lazyfuse::codegen {
namespace {

using ir::Op;

Val number_like(Val x, double number) {
  return x.builder->constant(x.type.dtype, ir::from_double(number, x.type.dtype));
}

// With what the square's rounding lost, so that it is as accurate as `pow`.
Val cube(Val x) {
  Builder& b = *x.builder;
  const DType dtype = x.type.dtype;
  const Val square = x * x;
  const Val lost = b.compute(Op::fma, dtype, {x, x, b.compute(Op::neg, dtype, {square})});
  const Val precise = b.compute(Op::fma, dtype, {square, x, lost * x});
  const Val rough = square * x;
  const Val size = b.compute(Op::abs, dtype, {rough});
  // The correction would turn an infinity into NaN, and might turn the sign of a zero.
  return select((number_like(x, 0) < size) & (size < number_like(x, INFINITY)), precise, rough);
}

}  // namespace

Val power(Val base, Val exponent) {
  Builder& b = *base.builder;
  const DType dtype = base.type.dtype;
  if (element_size(dtype) < 4)
    return cast(power(cast(base, float32), cast(exponent, float32)), dtype);
  const auto is = [&](double number) { return equal(exponent, number_like(base, number)); };
  const auto by_library = [&] { return b.compute(Op::pow, dtype, {base, exponent}); };
  const Val is_low = is(1) | is(2);
  const Val low = select(is(1), base, base * base);
  // Lanes that disagree must get the same bits as those that share an exponent.
  if (exponent.lanes() > 1) return select(is_low, low, select(is(3), cube(base), by_library()));
  const Val result = b.variable(low);
  b.when(is(3), [&] { b.assign(result, cube(base)); });
  b.when(!(is_low | is(3)), [&] { b.assign(result, by_library()); });
  return b.read(result);
}

}  // namespace lazyfuse::codegen
