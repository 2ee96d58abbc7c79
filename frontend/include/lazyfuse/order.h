/// Scans, sorting and selection along one dim. A 0-d tensor counts as one element along dim 0.
#pragma once

#include <cstdint>
#include <optional>

#include "lazyfuse/reductions.h"
#include "lazyfuse/tensor.h"

namespace lazyfuse {

struct ScanOptions {
  std::optional<DType> dtype{};  ///< The result's dtype. The input is converted to it first.
};

/// Running sums and products. Integers and bools give int64, or uint64 if they are unsigned, and
/// 16-bit floats accumulate in float32.
Tensor cumsum(In x, int dim, ScanOptions options = {});
Tensor cumprod(In x, int dim, ScanOptions options = {});

/// The running extreme, and as int64 the latest position that holds it. NaN wins.
ValuesIndices cummax(In x, int dim);
ValuesIndices cummin(In x, int dim);

struct SortOptions {
  int dim = -1;
  bool descending = false;
};

/// The elements in order, and their positions as int64. NaN is the largest value, and -0 equals +0.
/// Equal elements keep their order in either direction.
ValuesIndices sort(In x, SortOptions options = {});

struct TopkOptions {
  int dim = -1;
  bool largest = true;
};

/// The first `k` of what `sort` gives, from the largest down unless told otherwise.
ValuesIndices topk(In x, int64_t k, TopkOptions options = {});

struct SearchOptions {
  bool right = false;  ///< Give the position after equal elements, and not before them.
};

/// Where each value would go in the last dim of `sorted`, as int64. That has one dim, or else the
/// other dims of `values`. NaN is the largest value.
Tensor searchsorted(In sorted, In values, SearchOptions options = {});

struct UniqueResult {
  Tensor values;   ///< In order. Each NaN is one of its own.
  Tensor inverse;  ///< For each element of `x`, its position in `values`.
  Tensor counts;

  auto tensors() { return std::tie(values, inverse, counts); }
};

/// The distinct elements of `x`. It evaluates and waits, and no gradient flows through it.
UniqueResult unique(In x);

}  // namespace lazyfuse
