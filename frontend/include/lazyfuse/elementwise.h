/// Elementwise ops. Operands broadcast as in NumPy and promote to a common dtype. Operators follow
/// C++, and named functions follow PyTorch.
#pragma once

#include "lazyfuse/tensor.h"

namespace lazyfuse {

/// Integers wrap. On bools, + is "or" and * is "and".
Tensor operator+(Operand a, Operand b);
Tensor operator-(Operand a, Operand b);
Tensor operator*(Operand a, Operand b);
/// Integers truncate, and give 0 for a divisor of 0. A remainder takes the sign of `a`.
Tensor operator/(Operand a, Operand b);
Tensor operator%(Operand a, Operand b);

/// For integers and bools.
Tensor operator&(Operand a, Operand b);
Tensor operator|(Operand a, Operand b);
Tensor operator^(Operand a, Operand b);
/// For integers. A count that is negative or past the width gives 0, or for >> the sign.
Tensor operator<<(Operand a, Operand b);
Tensor operator>>(Operand a, Operand b);

/// `a += b` is `a = a + b`: other handles to the old value keep it.
Tensor& operator+=(Tensor& a, Operand b);
Tensor& operator-=(Tensor& a, Operand b);
Tensor& operator*=(Tensor& a, Operand b);
Tensor& operator/=(Tensor& a, Operand b);
Tensor& operator%=(Tensor& a, Operand b);
Tensor& operator&=(Tensor& a, Operand b);
Tensor& operator|=(Tensor& a, Operand b);
Tensor& operator^=(Tensor& a, Operand b);
Tensor& operator<<=(Tensor& a, Operand b);
Tensor& operator>>=(Tensor& a, Operand b);

/// These give bools. An integer outside an integer tensor's range compares by its true value.
Tensor operator==(Operand a, Operand b);
Tensor operator!=(Operand a, Operand b);
Tensor operator<(Operand a, Operand b);
Tensor operator<=(Operand a, Operand b);
Tensor operator>(Operand a, Operand b);
Tensor operator>=(Operand a, Operand b);

Tensor operator-(In x);
Tensor operator~(In x);

/// These take any dtype, with every value but 0 as true, and give bools.
Tensor operator!(In x);
Tensor logical_and(Operand a, Operand b);
Tensor logical_or(Operand a, Operand b);

/// These keep the dtype.
Tensor abs(In x);
Tensor sign(In x);  ///< 0 for NaN.
Tensor square(In x);
Tensor floor(In x);
Tensor ceil(In x);
Tensor round(In x);  ///< Halves go to the even neighbour.
Tensor trunc(In x);

/// These take integers and bools as float32.
Tensor sqrt(In x);
Tensor rsqrt(In x);
Tensor reciprocal(In x);
Tensor exp(In x);
Tensor exp2(In x);
Tensor expm1(In x);
Tensor log(In x);
Tensor log2(In x);
Tensor log10(In x);
Tensor log1p(In x);
Tensor sin(In x);
Tensor cos(In x);
Tensor tan(In x);
Tensor asin(In x);
Tensor acos(In x);
Tensor atan(In x);
Tensor sinh(In x);
Tensor cosh(In x);
Tensor tanh(In x);
Tensor asinh(In x);
Tensor acosh(In x);
Tensor atanh(In x);
Tensor erf(In x);
Tensor erfc(In x);
Tensor erfinv(In x);
Tensor lgamma(In x);
Tensor digamma(In x);
Tensor hypot(Operand a, Operand b);
Tensor logaddexp(Operand a, Operand b);
Tensor copysign(Operand a, Operand b);
Tensor atan2(Operand y, Operand x);
Tensor true_divide(Operand a, Operand b);

/// a * b + c with one rounding: the way to ask for what fusion never does unasked.
Tensor fma(Operand a, Operand b, Operand c);

Tensor isnan(In x);
Tensor isinf(In x);
Tensor isfinite(In x);

/// The same bits as another dtype of the same size, bool_ aside. No gradient flows through it.
Tensor bitcast(In x, DType dtype);

/// NaN wins, and -0 is below +0. Equal operands share the gradient.
Tensor maximum(Operand a, Operand b);
Tensor minimum(Operand a, Operand b);

/// Integers stay integers and wrap. For floats, `sqrt` is much faster than a power of 0.5.
Tensor pow(Operand base, Operand exponent);

/// The quotient rounded down, and the remainder that goes with it, which takes the sign of `b`.
Tensor floor_divide(Operand a, Operand b);
Tensor remainder(Operand a, Operand b);
/// `a % b`.
Tensor fmod(Operand a, Operand b);

/// `a` where the condition, which must be of bools, holds, and `b` elsewhere.
Tensor where(In condition, Operand a, Operand b);
/// `x` with `value`, converted to its dtype, where the mask holds.
Tensor masked_fill(In x, In mask, Operand value);

/// Limits `x`; if `min` exceeds `max`, `max` wins. At a bound, the gradient goes to `x`.
Tensor clamp(In x, Operand min, Operand max);
Tensor clamp_min(In x, Operand min);
Tensor clamp_max(In x, Operand max);

}  // namespace lazyfuse
