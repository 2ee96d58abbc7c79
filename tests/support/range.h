// The values that a correct element may have. Most ops leave exactly one. Library math and float
// accumulation leave a range, which the ops after them carry on by interval arithmetic.
#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "tests/support/scalar.h"

namespace lazyfuse::testing {

struct Range {
  Bits low = 0;  // Inclusive, with -0 below +0. If these are NaN, only a NaN is correct.
  Bits high = 0;
  bool or_nan = false;

  static Range exactly(Bits value) { return {value, value}; }
  bool is_exact() const { return low == high && !or_nan; }
  bool operator==(const Range&) const = default;
};

Range anything(DType dtype);
bool allows(const Range& range, Bits value, DType dtype);
std::string to_string(const Range& range, DType dtype);

// Whose library math is being judged.
enum class Math : uint8_t {
  reference,  // That of scalar.h, which the simulator runs: no error is allowed.
  library,    // A device's: each function may miss by its bound in ulps.
};

Range apply_op(Signature signature, const std::array<Range, 3>& operands, Math math);

// A term of a matrix product, which a fused multiply-add leaves unrounded.
Range product_term(DType dtype, const Range& x, const Range& y);

// The terms combined by add, mul, min or max, in any order and grouping.
Range accumulate(ir::Op combine, DType dtype, std::span<const Range> terms);
// The same for the first term, the first two, and so on.
std::vector<Range> accumulate_prefixes(ir::Op combine, DType dtype, std::span<const Range> terms);

}  // namespace lazyfuse::testing
