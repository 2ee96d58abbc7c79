#pragma once

#include <cstdint>
#include <iosfwd>

namespace lazyfuse {

/// The type of a tensor's elements.
enum class DType {
  bool_,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
};
using enum DType;

/// The size of one element in bytes.
int64_t element_size(DType dtype);

std::ostream& operator<<(std::ostream& out, DType dtype);

}  // namespace lazyfuse
