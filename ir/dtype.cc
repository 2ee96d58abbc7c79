#include "ir/dtype.h"

#include <absl/strings/str_cat.h>

#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <limits>
#include <ostream>

#include "lazyfuse/error.h"

namespace lazyfuse {
namespace {

struct Facts {
  const char* name;
  int size;
};

const Facts& facts(DType dtype) {
  static constexpr std::array<Facts, 13> kFacts{{
      {"bool", 1},
      {"int8", 1},
      {"int16", 2},
      {"int32", 4},
      {"int64", 8},
      {"uint8", 1},
      {"uint16", 2},
      {"uint32", 4},
      {"uint64", 8},
      {"float16", 2},
      {"bfloat16", 2},
      {"float32", 4},
      {"float64", 8},
  }};
  const auto index = static_cast<size_t>(dtype);
  if (index >= kFacts.size()) throw ArgumentError(absl::StrCat(index, " is not a DType"));
  return kFacts[index];
}

}  // namespace

int64_t element_size(DType dtype) { return facts(dtype).size; }

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << ir::name(dtype); }

namespace ir {
namespace {

// Holds every value of every dtype exactly, so a conversion through it rounds once.
using Exact = long double;
static_assert(std::numeric_limits<Exact>::digits >= 64);

Bits mask(DType dtype) { return ~Bits{0} >> (64 - bit_width(dtype)); }

int64_t sign_extend(Bits value, DType dtype) {
  const int unused = 64 - bit_width(dtype);
  return static_cast<int64_t>(value << unused) >> unused;
}

Bits round_to_bfloat16(Exact value) {
  if (std::isnan(value)) return 0x7fc0;
  if (value != 0 && std::isfinite(value)) {
    const int last_place = std::max(std::ilogb(value), -126) - 7;
    value = std::scalbn(std::rint(std::scalbn(value, -last_place)), last_place);
  }
  return std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16;
}

Exact decode(Bits value, DType dtype) {
  switch (dtype) {
    case float16: return static_cast<float>(std::bit_cast<_Float16>(static_cast<uint16_t>(value)));
    case bfloat16: return std::bit_cast<float>(static_cast<uint32_t>(value << 16));
    case float32: return std::bit_cast<float>(static_cast<uint32_t>(value));
    case float64: return std::bit_cast<double>(value);
    default:
      return is_signed(dtype) ? static_cast<Exact>(sign_extend(value, dtype))
                              : static_cast<Exact>(value);
  }
}

Bits encode(Exact value, DType dtype) {
  switch (dtype) {
    case bool_: return value != 0 ? 1 : 0;
    case float16: return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
    case bfloat16: return round_to_bfloat16(value);
    case float32: return std::bit_cast<uint32_t>(static_cast<float>(value));
    case float64: return std::bit_cast<Bits>(static_cast<double>(value));
    default: break;
  }
  if (std::isnan(value)) return 0;
  if (value <= decode(lowest(dtype), dtype)) return lowest(dtype);
  if (value >= decode(highest(dtype), dtype)) return highest(dtype);
  return value < 0 ? static_cast<Bits>(static_cast<int64_t>(value)) & mask(dtype)
                   : static_cast<Bits>(value);
}

template <class T>
std::optional<T> parse(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  T number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return {};
  return number;
}

// Through double, a float32 would be rounded twice.
std::optional<Bits> parse_float(std::string_view text, DType dtype) {
  if (dtype == float32) {
    const std::optional<float> number = parse<float>(text);
    if (!number) return {};
    return std::bit_cast<uint32_t>(*number);
  }
  const std::optional<double> number = parse<double>(text);
  if (!number) return {};
  const Bits bits = from_double(*number, dtype);
  const double rounded = to_double(bits, dtype);
  if (std::isinf(rounded) != std::isinf(*number) || (rounded == 0) != (*number == 0)) return {};
  return bits;
}

}  // namespace

const char* name(DType dtype) { return facts(dtype).name; }

int bit_width(DType dtype) { return 8 * facts(dtype).size; }

DType unsigned_like(DType dtype) {
  switch (element_size(dtype)) {
    case 1: return uint8;
    case 2: return uint16;
    case 4: return uint32;
    default: return uint64;
  }
}

bool is_element(Bits value, DType dtype) { return value <= (dtype == bool_ ? 1 : mask(dtype)); }

Bits convert(Bits value, DType from, DType to) {
  if (from == to) return value;
  if (is_float(from) || !is_integer(to)) return encode(decode(value, from), to);
  return (is_signed(from) ? static_cast<Bits>(sign_extend(value, from)) : value) & mask(to);
}

Bits from_double(double value, DType dtype) {
  return convert(std::bit_cast<Bits>(value), float64, dtype);
}

Bits from_integer(int64_t value, DType dtype) {
  return convert(static_cast<Bits>(value), int64, dtype);
}

double to_double(Bits value, DType dtype) {
  return std::bit_cast<double>(convert(value, dtype, float64));
}

int64_t to_integer(Bits value, DType dtype) {
  return static_cast<int64_t>(convert(value, dtype, int64));
}

Bits lowest(DType dtype) {
  if (is_float(dtype)) return from_double(-std::numeric_limits<double>::infinity(), dtype);
  return is_signed(dtype) ? highest(dtype) + 1 : 0;
}

Bits highest(DType dtype) {
  if (is_float(dtype)) return from_double(std::numeric_limits<double>::infinity(), dtype);
  if (dtype == bool_) return 1;
  return is_signed(dtype) ? mask(dtype) >> 1 : mask(dtype);
}

std::string to_string(Bits value, DType dtype) {
  if (dtype == bool_) return value != 0 ? "true" : "false";
  if (is_signed(dtype)) return absl::StrCat(sign_extend(value, dtype));
  if (is_unsigned(dtype)) return absl::StrCat(value);
  std::array<char, 32> text{};
  const double number = to_double(value, dtype);
  const auto written = dtype == float64
                           ? std::to_chars(text.begin(), text.end(), number)
                           : std::to_chars(text.begin(), text.end(), static_cast<float>(number));
  return {text.data(), written.ptr};
}

std::optional<Bits> parse_element(std::string_view text, DType dtype) {
  if (is_float(dtype)) return parse_float(text, dtype);
  if (dtype == bool_) {
    if (text != "true" && text != "false") return {};
    return text == "true" ? 1 : 0;
  }
  if (is_unsigned(dtype)) {
    const std::optional<Bits> number = parse<Bits>(text);
    return number && is_element(*number, dtype) ? number : std::nullopt;
  }
  const std::optional<int64_t> number = parse<int64_t>(text);
  if (!number || to_integer(from_integer(*number, dtype), dtype) != *number) return {};
  return from_integer(*number, dtype);
}

}  // namespace ir
}  // namespace lazyfuse
