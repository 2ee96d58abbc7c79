#include "tests/support/scalar.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "ir/check.h"

namespace lazyfuse::testing {
namespace {

using ir::Op;

// As ir::bit_width, which as a call into the library would dominate a simulation.
constexpr int width(DType dtype) {
  constexpr std::array kWidths{8, 8, 16, 32, 64, 8, 16, 32, 64, 16, 16, 32, 64};
  return kWidths[static_cast<size_t>(dtype)];
}

Bits wrap(Bits value, DType dtype) { return value & (~Bits{0} >> (64 - width(dtype))); }

int64_t as_signed(Bits value, DType dtype) {
  const int unused = 64 - width(dtype);
  return static_cast<int64_t>(value << unused) >> unused;
}

// For any float but float64.
float as_float(Bits value, DType dtype) {
  if (dtype == float16) return std::bit_cast<_Float16>(static_cast<uint16_t>(value));
  return std::bit_cast<float>(static_cast<uint32_t>(dtype == bfloat16 ? value << 16 : value));
}

Bits from_float(float value, DType dtype) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (dtype == float32) return bits;
  if (dtype == float16) return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
  if (std::isnan(value)) return 0x7fc0;
  const Bits kept = bits >> 16;
  const Bits lost = bits & 0xffff;
  return lost > 0x8000 || (lost == 0x8000 && kept % 2 == 1) ? kept + 1 : kept;
}

template <class T>
T library_math(Op op, T x, T y) {
  switch (op) {
    case Op::exp: return std::exp(x);
    case Op::exp2: return std::exp2(x);
    case Op::exp2_flushed: return x < -126 ? 0 : std::exp2(x);
    case Op::expm1: return std::expm1(x);
    case Op::log: return std::log(x);
    case Op::log2: return std::log2(x);
    case Op::log10: return std::log10(x);
    case Op::log1p: return std::log1p(x);
    case Op::sin: return std::sin(x);
    case Op::cos: return std::cos(x);
    case Op::tan: return std::tan(x);
    case Op::asin: return std::asin(x);
    case Op::acos: return std::acos(x);
    case Op::atan: return std::atan(x);
    case Op::sinh: return std::sinh(x);
    case Op::cosh: return std::cosh(x);
    case Op::tanh: return std::tanh(x);
    case Op::erf: return std::erf(x);
    case Op::erfc: return std::erfc(x);
    case Op::lgamma: return std::lgamma(x);
    case Op::pow:  // libm's may be half an ulp off, where a kernel's products are not.
      if (y == 2) return x * x;
      return y == 3 ? static_cast<T>(static_cast<__float128>(x) * x * x) : std::pow(x, y);
    case Op::atan2: return std::atan2(x, y);
    default: ir::fail("this op takes no floats");
  }
}

template <class T>
T float_op(Op op, DType dtype, T x, T y) {
  switch (op) {
    case Op::neg: return -x;
    case Op::abs: return std::fabs(x);
    case Op::floor: return std::floor(x);
    case Op::ceil: return std::ceil(x);
    case Op::round: return std::nearbyint(x);
    case Op::trunc: return std::trunc(x);
    case Op::sqrt: return std::sqrt(x);
    case Op::add: return x + y;
    case Op::sub: return x - y;
    case Op::mul: return x * y;
    case Op::div: return x / y;
    case Op::rem: return std::fmod(x, y);
    case Op::min: return std::isnan(x) || x < y || (x == y && std::signbit(x)) ? x : y;
    case Op::max: return std::isnan(x) || x > y || (x == y && !std::signbit(x)) ? x : y;
    default: return static_cast<T>(precise_math(op, dtype, x, y));
  }
}

// Wide enough that no quotient overflows.
using Wide = __int128;

Wide as_wide(Bits value, DType dtype) {
  return ir::is_signed(dtype) ? Wide{as_signed(value, dtype)} : Wide{value};
}

// The result before it wraps.
Bits integer_op(Op op, DType dtype, Bits a, Bits b) {
  const Wide x = as_wide(a, dtype);
  const Wide y = as_wide(b, dtype);
  const bool shifts_out = y < 0 || y >= width(dtype);
  switch (op) {
    case Op::neg: return -a;
    case Op::abs: return x < 0 ? -a : a;
    case Op::bit_not: return dtype == bool_ ? a ^ 1 : ~a;
    case Op::add: return a + b;
    case Op::sub: return a - b;
    case Op::mul: return a * b;
    case Op::div: return y == 0 ? 0 : static_cast<Bits>(x / y);
    case Op::rem: return y == 0 ? 0 : static_cast<Bits>(x % y);
    case Op::mul_high: return static_cast<Bits>((static_cast<__uint128_t>(a) * b) >> width(dtype));
    case Op::min: return x < y ? a : b;
    case Op::max: return x > y ? a : b;
    case Op::bit_and: return a & b;
    case Op::bit_or: return a | b;
    case Op::bit_xor: return a ^ b;
    case Op::shift_left: return shifts_out ? 0 : a << b;
    case Op::shift_right: return static_cast<Bits>(x >> (shifts_out ? 64 : b));
    default: ir::fail("this op takes no integers");
  }
}

template <class T>
bool compare(Op op, T x, T y) {
  switch (op) {
    case Op::equal: return x == y;
    case Op::not_equal: return x != y;
    case Op::less: return x < y;
    default: return x <= y;
  }
}

template <class T, class Word>
Bits multiply_add(Word a, Word b, Word c) {
  return std::bit_cast<Word>(
      std::fma(std::bit_cast<T>(a), std::bit_cast<T>(b), std::bit_cast<T>(c)));
}

Bits cast(Bits value, DType from, DType to) {
  if (ir::is_float(from) || !ir::is_integer(to)) return round_to(to_real(value, from), to);
  return wrap(static_cast<Bits>(as_wide(value, from)), to);
}

}  // namespace

Real to_real(Bits value, DType dtype) {
  if (dtype == float64) return std::bit_cast<double>(value);
  if (ir::is_float(dtype)) return as_float(value, dtype);
  return ir::is_signed(dtype) ? static_cast<Real>(as_signed(value, dtype))
                              : static_cast<Real>(value);
}

Bits round_to(Real value, DType dtype) {
  const auto single = static_cast<float>(value);
  if (dtype == bool_) return value != 0 ? 1 : 0;
  if (dtype == float64) return std::bit_cast<Bits>(static_cast<double>(value));
  if (dtype == float32 || (ir::is_half(dtype) && single == value)) return from_float(single, dtype);

  // The rest is rare. ir::convert does it exactly, from whichever dtype holds the value.
  if (static_cast<double>(value) == value || std::isnan(value)) {
    return ir::from_double(static_cast<double>(value), dtype);
  }
  return value < 0 ? ir::from_integer(static_cast<int64_t>(value), dtype)
                   : ir::convert(static_cast<Bits>(value), uint64, dtype);
}

bool is_nan(Bits value, DType dtype) {
  if (dtype == float64) return std::isnan(std::bit_cast<double>(value));
  return ir::is_float(dtype) && std::isnan(as_float(value, dtype));
}

Bits element(std::string_view bytes, DType dtype, int64_t index) {
  const int size = width(dtype) / 8;
  Bits value = 0;
  std::memcpy(&value, &bytes[index * size], size);
  return value;
}

void set_element(std::string& bytes, DType dtype, int64_t index, Bits value) {
  const int size = width(dtype) / 8;
  std::memcpy(&bytes[index * size], &value, size);
}

Real precise_math(Op op, DType dtype, Real x, Real y) {
  // At an infinity nothing needs more digits, and glibc's powl(-inf, -2^63) is wrong.
  if (dtype == float64 && !std::isinf(x)) return library_math(op, x, y);
  return library_math(op, static_cast<double>(x), static_cast<double>(y));
}

Bits apply_op(Signature signature, const std::array<Bits, 3>& operands) {
  const auto [op, from, to] = signature;
  const auto [a, b, c] = operands;
  if (op == Op::identity || op == Op::bitcast) return a;
  if (op == Op::select) return a != 0 ? b : c;
  if (op == Op::fma) {
    return from == float64 ? multiply_add<double>(a, b, c) : multiply_add<float, uint32_t>(a, b, c);
  }
  if (op == Op::cast) return cast(a, from, to);
  if (ir::is_comparison(op)) return compare(op, to_real(a, from), to_real(b, from)) ? 1 : 0;
  if (from == float64) {
    return std::bit_cast<Bits>(
        float_op(op, from, std::bit_cast<double>(a), std::bit_cast<double>(b)));
  }
  if (ir::is_float(from)) {
    return from_float(float_op(op, from, as_float(a, from), as_float(b, from)), from);
  }
  return wrap(integer_op(op, from, a, b), from);
}

}  // namespace lazyfuse::testing
