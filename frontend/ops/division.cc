#include "frontend/ops/division.h"

#include <algorithm>
#include <bit>

namespace lazyfuse::frontend {

using namespace ir::expr;

// Divides the magnitudes by the round-up method of Granlund and Montgomery, in words of 32 or 64
// bits. The divisor shows only in scalars, so every divisor shares one kernel.
Division divide_by_number(const Expr& x, WideInt divisor) {
  const bool is_signed = ir::is_signed(x->dtype);
  const DType word = ir::bit_width(x->dtype) <= 32 ? uint32 : uint64;
  const int width = ir::bit_width(word);
  const auto number = [&](auto value) {
    return scalar(ir::convert(static_cast<ir::Bits>(value), uint64, word), word, x->device);
  };

  const auto magnitude = static_cast<uint64_t>(divisor < 0 ? -divisor : divisor);
  WideInt multiplier = 0;
  int first_shift = width;  // For a divisor of 0, this shifts everything out.
  int second_shift = 0;
  if (magnitude != 0) {
    const auto bits = static_cast<int>(std::bit_width(magnitude - 1));
    multiplier = (((WideInt{1} << bits) - magnitude) << width) / magnitude + 1;
    first_shift = std::min(bits, 1);
    second_shift = bits - first_shift;
  }

  const Expr n = cast(is_signed ? abs(cast(x, word == uint32 ? int32 : int64)) : x, word);
  const Expr high = apply(Op::mul_high, n, number(multiplier));
  Expr quotient = (high + ((n - high) >> number(first_shift))) >> number(second_shift);
  Expr remainder = (n & number(magnitude == 0 ? 0 : -1)) - quotient * number(magnitude);
  if (is_signed) {
    const Expr negative = x < 0;
    quotient = where(negative, -quotient, quotient) * number(divisor < 0 ? -1 : 1);
    remainder = where(negative, -remainder, remainder);
  }
  return {cast(quotient, x->dtype), cast(remainder, x->dtype)};
}

// The complement of a negative number divides to the complement of its quotient, rounded down.
Division floor_divide_by_number(const Expr& x, WideInt divisor) {
  const DType word = ir::bit_width(x->dtype) <= 32 ? uint32 : uint64;
  const auto number = [&](WideInt value) {
    return scalar(ir::convert(static_cast<ir::Bits>(value), uint64, word), word, x->device);
  };
  const WideInt magnitude = divisor < 0 ? -divisor : divisor;
  const Expr sign = cast(x >> literal(ir::bit_width(x->dtype) - 1, x), word);
  const auto [quotient, remainder] = divide_by_number(cast(x, word) ^ sign, magnitude);
  const Expr rest =
      ((remainder ^ sign) + (sign & number(magnitude))) & number(magnitude == 0 ? 0 : -1);

  // A negative divisor rounds the other way.
  const Expr is_exact = rest == 0;
  const Expr rounded = (quotient ^ sign) + where(is_exact, 0, number(divisor < 0 ? 1 : 0));
  return {cast(rounded * number(divisor == 0 ? 0 : divisor / magnitude), x->dtype),
          cast(rest + where(is_exact, 0, number(std::min<WideInt>(divisor, 0))), x->dtype)};
}

}  // namespace lazyfuse::frontend
