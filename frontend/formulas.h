// Formulas that more than one kind of op uses.
#pragma once

#include "frontend/call.h"

namespace lazyfuse::frontend {

// How many elements of `x` meet in each result of a reduction.
int64_t count_along(const Expr& x, DimMask dims);
// `x`, which was reduced over `dims`, without them.
Expr drop_dims(const Expr& x, DimMask dims);
// Of a float32 or float64. The dims stay.
Expr mean_along(const Expr& x, DimMask dims);
// The maximum along `dims`, through which no gradient flows: softmax and its kin subtract it
// without changing their value.
Expr peak_along(const Expr& x, DimMask dims);

Expr logistic(const Expr& x);  // 1 / (1 + exp(-x))
Expr log_one_plus_exp(const Expr& x);

// Integer division by a number that the host knows, through a product and shifts.
struct Division {
  Expr quotient;
  Expr remainder;
};
Division divide_by_number(const Expr& x, WideInt divisor);
Division floor_divide_by_number(const Expr& x, WideInt divisor);  // Of a signed integer.

// The same value on another device. It evaluates `x`.
Expr copy_to(const Expr& x, Device device);

}  // namespace lazyfuse::frontend
