// Formulas that more than one kind of op uses.
#pragma once

#include "frontend/call.h"

namespace lazyfuse::frontend {

// How many elements of `x` meet in each result of a reduction.
int64_t count_along(const Expr& x, DimMask dims);
// `x`, which was reduced over `dims`, without them.
Expr drop_dims(const Expr& x, DimMask dims);

// Of a float32 or float64. The dims stay. The first is quicker, but is infinite if its sum is.
Expr mean_along(const Expr& x, DimMask dims);
Expr mean_of_any(const Expr& x, DimMask dims);

// A power of two that makes room for the sum of any tensor's elements, and changes no digit of a
// large one. A sum of numbers times this takes over where the plain sum has overflowed.
inline constexpr double kShrink = 1.0 / kMaxElements;
Expr finite_or(const Expr& plain, const Expr& otherwise);

// The maximum along `dims`, through which no gradient flows: softmax and its kin subtract it
// without changing their value.
Expr peak_along(const Expr& x, DimMask dims);
// `x` less its peak. A row that is masked entirely, with -inf, stays so.
Expr below_peak(const Expr& x, DimMask dims);
// 2 to the power of `x * rate + offset`, for a result that will be rounded to 16 bits. It takes a
// GPU a quarter of the instructions of exp, and gives 0 in place of a denormal.
Expr quick_power(const Expr& x, const Expr& rate, const Expr& offset);
// The weights of a softmax, before they are divided by their total.
struct Exponentials {
  Exponentials(const Expr& x, DimMask dims);

  Expr shifted;  // `x` minus its peak.
  Expr weights;
  Expr total;  // 0 for a row that is masked entirely, with -inf.
};
// The total, or 1 for such a row. A gradient that divides by it stays 0 if the row is not used.
Expr as_divisor(const Expr& total);

// Of the logits, given that of their softmax `y`.
Expr softmax_cotangent(const Expr& dy, const Expr& y, DimMask dims);

Expr logistic(const Expr& x);  // 1 / (1 + exp(-x))
Expr log_one_plus_exp(const Expr& x);

}  // namespace lazyfuse::frontend
