// Facts about dtypes, and single values of any of them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "lazyfuse/dtype.h"

namespace lazyfuse::ir {

constexpr bool is_float(DType dtype) { return dtype >= float16; }
constexpr bool is_half(DType dtype) { return dtype == float16 || dtype == bfloat16; }
constexpr bool is_signed(DType dtype) { return dtype >= int8 && dtype <= int64; }
constexpr bool is_unsigned(DType dtype) { return dtype >= uint8 && dtype <= uint64; }
constexpr bool is_integer(DType dtype) { return is_signed(dtype) || is_unsigned(dtype); }

const char* name(DType dtype);
int bit_width(DType dtype);        // 8 for bool_, which is stored as a byte of 0 or 1.
DType unsigned_like(DType dtype);  // The unsigned integer of the same size.

// One element as it lies in memory, zero-extended.
using Bits = uint64_t;
bool is_element(Bits value, DType dtype);

// Converts as Op::cast does.
Bits convert(Bits value, DType from, DType to);
Bits from_double(double value, DType dtype);
Bits from_integer(int64_t value, DType dtype);
double to_double(Bits value, DType dtype);
int64_t to_integer(Bits value, DType dtype);

// The ends of the range; the infinities for floats.
Bits lowest(DType dtype);
Bits highest(DType dtype);

// The shortest text that reads back as the same value.
std::string to_string(Bits value, DType dtype);
// Nothing if the dtype has no such value.
std::optional<Bits> parse_element(std::string_view text, DType dtype);

}  // namespace lazyfuse::ir
