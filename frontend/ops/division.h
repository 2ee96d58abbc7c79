// Integer division by a number that the host knows, through a product and shifts.
#pragma once

#include "frontend/call.h"

namespace lazyfuse::frontend {

struct Division {
  Expr quotient;
  Expr remainder;
};
Division divide_by_number(const Expr& x, WideInt divisor);
Division floor_divide_by_number(const Expr& x, WideInt divisor);  // Of a signed integer.

}  // namespace lazyfuse::frontend
