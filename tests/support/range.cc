#include "tests/support/range.h"

#include <absl/container/inlined_vector.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <optional>

namespace lazyfuse::testing {
namespace {

using ir::Op;

constexpr Real kInfinity = std::numeric_limits<Real>::infinity();
constexpr Real kNan = std::numeric_limits<Real>::quiet_NaN();

// Of float32, in which 16-bit floats compute too, or of float64.
struct Format {
  int digits;
  Real smallest_normal;
  Real largest;

  template <class T>
  static Format of() {
    using Limits = std::numeric_limits<T>;
    return {Limits::digits, Limits::min(), Limits::max()};
  }
  static Format of(DType dtype) { return dtype == float64 ? of<double>() : of<float>(); }

  Real ulp(Real x) const {
    return std::ldexp(Real{1}, std::ilogb(std::max(std::fabs(x), smallest_normal)) + 1 - digits);
  }
  // The most that `count` roundings in a row change a value, as a share of it. The margin covers
  // the oracle's own arithmetic.
  Real drift(size_t count) const {
    return std::expm1(1.001 * std::ldexp(static_cast<double>(count), -digits));
  }
};

bool below(Real x, Real y) { return x < y || (x == y && std::signbit(x) && !std::signbit(y)); }

// The smallest range around some values.
class Hull {
 public:
  explicit Hull(DType dtype) : dtype_(dtype) {}

  void add(Bits bits) {
    const Real value = to_real(bits, dtype_);
    if (std::isnan(value)) {
      range_.or_nan = true;
      return;
    }
    if (std::isnan(low_) || below(value, low_)) std::tie(low_, range_.low) = std::pair(value, bits);
    if (std::isnan(high_) || below(high_, value)) {
      std::tie(high_, range_.high) = std::pair(value, bits);
    }
  }

  void add(const Range& range) {
    add(range.low);
    if (range.high != range.low) add(range.high);
    range_.or_nan |= range.or_nan;
  }

  Range range() const { return std::isnan(low_) ? Range::exactly(round_to(kNan, dtype_)) : range_; }

 private:
  DType dtype_;
  Range range_;
  Real low_ = kNan;
  Real high_ = kNan;
};

Range between(Real low, Real high, DType dtype) {
  if (!ir::is_half(dtype)) return {round_to(low, dtype), round_to(high, dtype)};
  return {round_to(static_cast<float>(low), dtype), round_to(static_cast<float>(high), dtype)};
}

// ---- Elementwise ops

// How far a result may lie from the correctly rounded one, in ulps of float32 or float64. SLEEF's
// functions are all within 1; the larger bounds are for libdevice's.
int allowed_ulps(Op op) {
  switch (op) {
    case Op::expm1:
    case Op::log:
    case Op::log2:
    case Op::log1p: return 1;
    case Op::sinh:
    case Op::atan2: return 3;
    case Op::tan:
    case Op::pow: return 4;
    case Op::erfc: return 5;
    case Op::lgamma: return 8;
    default: return 2;
  }
}

Range at_point(Signature signature, const std::array<Bits, 3>& operands, Math math) {
  const auto [op, from, to] = signature;
  if (op == Op::bitcast && is_nan(operands[0], from)) return anything(to);  // It shows the payload.
  if (math == Math::reference || !ir::is_library_math(op)) {
    return Range::exactly(apply_op(signature, operands));
  }
  const Real value = precise_math(op, from, to_real(operands[0], from), to_real(operands[1], from));
  if (value == 0 || !std::isfinite(value)) return Range::exactly(round_to(value, to));
  if (op == Op::lgamma && to_real(operands[0], from) < -2 && std::fabs(value) < 32) {
    // Around its zeros here, libdevice's error is that of the terms that cancel.
    const Real slack = allowed_ulps(op) * Format::of(to).ulp(32);
    return between(value - slack, value + slack, to);
  }
  const Real slack = allowed_ulps(op) * Format::of(to).ulp(value);
  const Real inner = std::copysign(std::max(std::fabs(value) - slack, Real{0}), value);
  const Real outer = std::copysign(std::fabs(value) + slack, value);
  return value > 0 ? between(inner, outer, to) : between(outer, inner, to);
}

using Points = absl::InlinedVector<Bits, 8>;

// The ends of a range, and the points inside it where some op turns, jumps or leaves its domain.
Points turning_points(Op op, DType dtype, const Range& range, const Range& other) {
  Points points{range.low};
  if (range.or_nan) points.push_back(round_to(kNan, dtype));
  if (range.low == range.high) return points;
  points.push_back(range.high);

  const Real low = to_real(range.low, dtype);
  const Real high = to_real(range.high, dtype);
  const auto consider = [&](Real point) {
    if (below(low, point) && below(point, high)) points.push_back(round_to(point, dtype));
  };
  for (const Real point : {-1.0L, -0.0L, 0.0L, 1.0L}) consider(point);
  if (op == Op::equal || op == Op::not_equal) consider(to_real(other.low, dtype));
  return points;
}

// Whether an integer op gives at these operands what it would without a limit on its width.
bool stays_in_range(Signature signature, Bits a, Bits b) {
  const auto [op, from, to] = signature;
  const Real x = to_real(a, from);
  const Real y = to_real(b, from);
  const Real result = to_real(apply_op(signature, {a, b}), to);
  switch (op) {
    case Op::cast: return result == x;
    case Op::neg: return result == -x;
    case Op::abs: return result == std::fabs(x);
    case Op::add: return result == x + y;
    case Op::sub: return result == x - y;
    case Op::mul: return result == x * y;
    default: return op == Op::min || op == Op::max;
  }
}

// Whether the range holds a point at `phase` + k * `period`, in units of pi.
bool crosses(const Range& range, DType dtype, Real phase, Real period) {
  const auto turn = [&](Bits end) {
    return std::floor((to_real(end, dtype) / std::numbers::pi_v<Real> - phase) / period);
  };
  return range.low != range.high && turn(range.low) != turn(range.high);
}

// Whether a float op is monotonic between neighbouring turning points, sin and cos aside.
bool is_tame(Op op, DType dtype, const Range& x, const Range& y) {
  const auto quotient = [&](Bits a, Bits b) {
    return std::trunc(to_real(a, dtype) / to_real(b, dtype));
  };
  switch (op) {
    case Op::lgamma: return to_real(x.low, dtype) >= 2;
    case Op::tan: return !crosses(x, dtype, 0.5, 1);
    case Op::pow: return y.low == y.high || !std::signbit(to_real(x.low, dtype));
    case Op::rem:
      return quotient(x.low, y.low) == quotient(x.high, y.high) &&
             quotient(x.low, y.high) == quotient(x.high, y.low) &&
             quotient(x.low, y.low) == quotient(x.low, y.high);
    default: return true;
  }
}

Range over_ranges(Signature signature, const Range& x, const Range& y, Math math) {
  const auto [op, from, to] = signature;
  if (op == Op::bitcast || (ir::is_float(from) && !is_tame(op, from, x, y))) return anything(to);
  const bool may_wrap = ir::is_integer(from) && ir::is_integer(to);

  Hull hull(to);
  const Points second = turning_points(op, from, y, x);
  for (const Bits a : turning_points(op, from, x, y)) {
    for (const Bits b : second) {
      if (may_wrap && !stays_in_range(signature, a, b)) return anything(to);
      hull.add(at_point(signature, {a, b}, math));
    }
  }
  if (op == Op::sin || op == Op::cos) {
    const Real crest = op == Op::sin ? 0.5 : 0;
    if (crosses(x, from, crest, 2)) hull.add(round_to(1, to));
    if (crosses(x, from, crest + 1, 2)) hull.add(round_to(-1, to));
  }
  return hull.range();
}

// It is monotonic in each operand, so its extremes lie at corners.
Range fma_over_ranges(Signature signature, const Range& x, const Range& y, const Range& z,
                      Math math) {
  if (x.is_exact() && y.is_exact() && z.is_exact()) {
    return at_point(signature, {x.low, y.low, z.low}, math);
  }
  const DType dtype = signature.to;
  const Range product = apply_op({Op::mul, dtype, dtype}, {x, y}, math);
  const auto holds_zero = [&](const Range& range) {
    return to_real(range.low, dtype) <= 0 && to_real(range.high, dtype) >= 0;
  };
  Hull hull(dtype);
  for (const Bits a : {x.low, x.high}) {
    for (const Bits b : {y.low, y.high}) {
      for (const Bits c : {z.low, z.high}) hull.add(at_point(signature, {a, b, c}, math));
    }
  }
  Range result = hull.range();
  if (product.or_nan || z.or_nan || result.or_nan) return anything(dtype);
  if (holds_zero(result)) {  // Corners do not show the sign of a zero.
    for (const Real zero : {0.0L, -0.0L}) hull.add(round_to(zero, dtype));
    result = hull.range();
  }
  return result;
}

// ---- Float accumulation

// The exponent of the lowest set bit of a finite number other than 0.
int lowest_bit(Real value) {
  int exponent = 0;
  const double fraction = std::frexp(std::fabs(static_cast<double>(value)), &exponent);
  return exponent - 53 + std::countr_zero(static_cast<uint64_t>(fraction * 0x1p53));
}

// Sums and products of floats take one term at a time, and give the range of those so far.
struct Sum {
  DType dtype;
  Real low = 0;
  Real high = 0;
  Real gains = 0;  // The most that the finite terms can add, and take away.
  Real losses = 0;
  size_t terms = 0;
  size_t nonzero = 0;
  int grid = std::numeric_limits<double>::max_exponent;  // Each term is a multiple of 2^grid,
  bool exact = true;                                     // if they are all known.
  bool all_negative = true;

  void add(const Range& term) {
    const Real least = to_real(term.low, dtype);
    const Real most = to_real(term.high, dtype);
    ++terms;
    low += least;
    high += most;
    all_negative = all_negative && std::signbit(least);
    if (most > 0 && least != kInfinity) gains += most;
    if (least < 0 && most != -kInfinity) losses -= least;
    if (least == 0 && most == 0) return;
    ++nonzero;
    exact = exact && least == most;
    if (exact && std::isfinite(least)) grid = std::min(grid, lowest_bit(least));
  }

  Range range() const {
    if (std::isnan(low) && std::isnan(high)) return Range::exactly(round_to(kNan, dtype));

    const Format format = Format::of(dtype);
    const bool never_rounds =
        nonzero <= 1 || (exact && gains + losses <= std::ldexp(Real{1}, grid + format.digits));
    const Real drift = never_rounds ? 0 : format.drift(nonzero - 1);
    const bool may_rise = high == kInfinity || gains * (1 + drift) > format.largest;
    const bool may_fall = low == -kInfinity || losses * (1 + drift) > format.largest;
    if ((may_rise && may_fall) || std::isnan(low) || std::isnan(high)) return anything(dtype);

    Real least = low;
    Real most = high;
    if (!never_rounds) {
      if (std::isfinite(least)) least -= drift * (gains + losses);
      if (std::isfinite(most)) most += drift * (gains + losses);
    }
    // A sum of negative zeros keeps its sign, unless it starts from +0.
    if (least == 0 && terms > 0 && all_negative) least = -0.0L;
    return between(may_fall ? -kInfinity : least, may_rise ? kInfinity : most, dtype);
  }
};

struct Product {
  DType dtype;
  Real low = 1;
  Real high = 1;
  Real growth = 1;  // Bounds on the size of any product of finite factors other than 0.
  Real decay = 1;
  size_t terms = 0;
  std::optional<Range> settled{};  // By a NaN, whatever follows.

  void add(const Range& term) {
    if (settled) return;
    const Real least = to_real(term.low, dtype);
    const Real most = to_real(term.high, dtype);
    const std::array corners{low * least, low * most, high * least, high * most};
    const auto nans = std::ranges::count_if(corners, [](Real x) { return std::isnan(x); });
    const bool spans_numbers = low < high || least < most;  // Such as those between the infinities.
    const bool is_nan = nans == 4 && (!spans_numbers || std::isnan(least));
    if (nans > 0) settled = is_nan ? Range::exactly(round_to(kNan, dtype)) : anything(dtype);
    ++terms;
    low = std::ranges::min(corners, below);
    high = std::ranges::max(corners, below);
    const Real size = std::max(std::fabs(least), std::fabs(most));
    if (std::isfinite(size) && size != 0) (size > 1 ? growth : decay) *= size;
  }

  Range range() const {
    if (settled) return *settled;
    const Format format = Format::of(dtype);
    const Real drift = format.drift(std::max<size_t>(terms, 1) - 1);
    const bool may_underflow = decay * (1 - drift) < format.smallest_normal;
    const bool infinite = std::isinf(low) || std::isinf(high);
    if (growth * (1 + drift) > format.largest || (may_underflow && infinite))
      return anything(dtype);
    const auto slack = [&](Real end) {
      if (end == 0 || std::isinf(end)) return Real{0};
      const Real lost = may_underflow ? growth * terms * format.ulp(0) : 0;
      return drift * std::fabs(end) + lost;
    };
    return between(low - slack(low), -(-high - slack(high)), dtype);  // Keeps the sign of a zero.
  }
};

// Any of add, mul, min and max, on any dtype.
class Accumulation {
 public:
  Accumulation(Op combine, DType dtype)
      : signature_{combine, dtype, dtype},
        rounds_(ir::is_float(dtype) && (combine == Op::add || combine == Op::mul)),
        sum_{dtype},
        product_{dtype},
        in_turn_(Range::exactly(ir::neutral_element(combine, dtype))) {}

  void add(const Range& term) {
    or_nan_ = or_nan_ || term.or_nan;
    if (!rounds_) {
      in_turn_ = apply_op(signature_, {in_turn_, term}, Math::reference);
    } else if (signature_.op == Op::add) {
      sum_.add(term);
    } else {
      product_.add(term);
    }
  }

  Range range() const {
    if (!rounds_) return in_turn_;
    Range result = signature_.op == Op::add ? sum_.range() : product_.range();
    result.or_nan |= or_nan_;
    return result;
  }

 private:
  Signature signature_;
  bool rounds_;
  Sum sum_;
  Product product_;
  Range in_turn_;
  bool or_nan_ = false;
};

}  // namespace

Range anything(DType dtype) { return {ir::lowest(dtype), ir::highest(dtype), ir::is_float(dtype)}; }

bool allows(const Range& range, Bits value, DType dtype) {
  if (value == range.low) return true;
  if (is_nan(value, dtype)) return range.or_nan || is_nan(range.low, dtype);
  const Real number = to_real(value, dtype);
  return !is_nan(range.low, dtype) && !below(number, to_real(range.low, dtype)) &&
         !below(to_real(range.high, dtype), number);
}

std::string to_string(const Range& range, DType dtype) {
  std::string text = ir::to_string(range.low, dtype);
  if (range.high != range.low) absl::StrAppend(&text, " to ", ir::to_string(range.high, dtype));
  return range.or_nan ? text + " or nan" : text;
}

Range apply_op(Signature signature, const std::array<Range, 3>& operands, Math math) {
  const auto& [x, y, z] = operands;
  if (signature.op == Op::identity) return x;
  if (signature.op == Op::select) {
    if (x.is_exact()) return x.low != 0 ? y : z;
    Hull either(signature.to);
    either.add(y);
    either.add(z);
    return either.range();
  }
  if (signature.op == Op::fma) return fma_over_ranges(signature, x, y, z, math);
  if (x.is_exact() && y.is_exact()) return at_point(signature, {x.low, y.low}, math);
  return over_ranges(signature, x, y, math);
}

Range product_term(DType dtype, const Range& x, const Range& y) {
  Range term = apply_op({Op::mul, dtype, dtype}, {x, y}, Math::reference);
  if (!ir::is_float(dtype)) return term;
  const Real low = to_real(term.low, dtype);
  const Real high = to_real(term.high, dtype);
  const auto narrow = [&](Bits bits) { return static_cast<double>(to_real(bits, dtype)); };
  const bool is_unrounded = x.is_exact() && y.is_exact() &&
                            std::fma(narrow(x.low), narrow(y.low), -narrow(term.low)) == 0;
  if (is_unrounded) return term;
  // A fused product does not overflow, so what it is added to decides.
  const auto may_be_finite = [&](const Range& each) {
    return each.low != each.high || std::isfinite(to_real(each.low, dtype));
  };
  if (may_be_finite(x) && may_be_finite(y) && (std::isinf(low) || std::isinf(high))) {
    return anything(dtype);
  }
  if (std::isfinite(low)) term.low = round_to(low - Format::of(dtype).ulp(low), dtype);
  if (std::isfinite(high)) term.high = round_to(high + Format::of(dtype).ulp(high), dtype);
  return term;
}

Range accumulate(Op combine, DType dtype, std::span<const Range> terms) {
  Accumulation all(combine, dtype);
  for (const Range& term : terms) all.add(term);
  return all.range();
}

std::vector<Range> accumulate_prefixes(Op combine, DType dtype, std::span<const Range> terms) {
  Accumulation so_far(combine, dtype);
  std::vector<Range> prefixes;
  for (const Range& term : terms) {
    so_far.add(term);
    prefixes.push_back(so_far.range());
  }
  return prefixes;
}

}  // namespace lazyfuse::testing
