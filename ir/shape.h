// Arithmetic on shapes and sizes.
#pragma once

#include <cstdint>
#include <string>

#include "lazyfuse/shape.h"

namespace lazyfuse::ir {

inline constexpr int kMaxRank = 32;

inline int rank(const Shape& shape) { return static_cast<int>(shape.size()); }
int64_t numel(const Shape& shape);
std::string to_string(const Shape& shape);  // "[2, 3]"

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace lazyfuse::ir
