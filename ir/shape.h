// Arithmetic on shapes and sizes.
#pragma once

#include <cstdint>
#include <string>

#include "lazyfuse/shape.h"

namespace lazyfuse::ir {

inline constexpr int kMaxRank = 32;
// No tensor has more elements, so no product of a size, a step and an element size overflows.
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

inline int rank(const Shape& shape) { return static_cast<int>(shape.size()); }
int64_t numel(const Shape& shape);
std::string to_string(const Shape& shape);  // "[2, 3]"

// The last dim whose extent is not 1, along which neighbours lie in memory; or -1.
inline int last_real_dim(const Shape& shape) {
  int dim = rank(shape) - 1;
  while (dim >= 0 && shape[dim] == 1) --dim;
  return dim;
}

// A set of dims, one bit for each.
using DimMask = uint64_t;
constexpr DimMask only(int dim) { return DimMask{1} << dim; }
constexpr bool contains(DimMask dims, int dim) { return (dims & only(dim)) != 0; }

// A tensor seen as `outer * inner` lines along one dim.
struct Lines {
  Lines(const Shape& shape, int dim);
  Shape shape() const { return {outer, length, inner}; }

  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
};

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace lazyfuse::ir
