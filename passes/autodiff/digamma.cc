#include "passes/autodiff/digamma.h"

#include <array>
#include <cmath>
#include <numbers>

#include "ir/record/tape.h"

namespace lazyfuse::passes {

using namespace ir::expr;
using ir::Op;

// The recurrence carries a positive number up to where the asymptotic series holds, and the
// reflection makes a negative one positive.
Expr digamma(const Expr& x) {
  // B(2k) / 2k, from the highest power down.
  constexpr std::array kSeries{1.0 / 12,  -691.0 / 32760, 1.0 / 132, -1.0 / 240,
                               1.0 / 252, -1.0 / 120,     1.0 / 12};
  const bool is_double = x->dtype == float64;
  const int steps = is_double ? 10 : 5;
  const Expr is_negative = x < 0;
  const Expr positive = where(is_negative, 1 - x, x);

  const Expr far = positive + steps;
  const Expr inverse = 1 / far;
  const Expr square = inverse * inverse;
  Expr series = literal(0, x);
  for (size_t k = is_double ? 0 : 3; k < kSeries.size(); ++k)
    series = (series + kSeries[k]) * square;
  Expr below = series + 0.5 * inverse;
  for (int step = steps - 1; step > 0; --step) below = below + 1 / (positive + step);
  const Expr of_positive = log(far) - (below + 1 / positive);

  // Where the reflection is not used, it must not spoil a gradient.
  const Expr fraction = where(is_negative, x - apply(Op::round, detach(x)), 0.25);
  const Expr angle = fraction * std::numbers::pi;
  const Expr turn = std::numbers::pi * apply(Op::cos, angle) / apply(Op::sin, angle);
  return of_positive - where(is_negative, where(fraction == 0, NAN, turn), 0);
}

}  // namespace lazyfuse::passes
