// What the planner and the kernels both know about Op::matmul.
#pragma once

#include <absl/functional/function_ref.h>

#include <optional>
#include <vector>

#include "ir/graph/graph.h"
#include "ir/target.h"

namespace lazyfuse::ir {

// Whether our own kernels compute it from tiles of its operands.
constexpr bool is_tiled_product(Op op) {
  return op == Op::matmul || op == Op::tile_product || op == Op::nest;
}

// What the sums of such factors are kept in. Narrow integers wrap once, at the end.
DType sums_of(DType factors);
// What the factors themselves are multiplied in.
DType multiplied_in(DType factors, const Target& target);

// The sizes of such a product.
struct ProductSizes {
  ProductSizes(const Graph& graph, const Value& matmul);

  int64_t batch;
  int64_t rows;
  int64_t inner;
  int64_t columns;
  int64_t span;  // How much of the inner dim each part sums.
};

// Whether it is a nest without a factor.
inline bool only_reduces(const Value& value) {
  return value.op == Op::nest && value.operands.size() == 2;
}

// How far apart an operand's neighbours along a dim lie in memory, if they differ. It is a guess
// that only speed depends on.
int64_t distance_along(const Graph& graph, Id operand, int dim,
                       absl::FunctionRef<bool(Id)> is_stored);

// Whether those along its last dim lie at least as close as those along the dim before.
bool is_row_major(const Graph& graph, Id operand, absl::FunctionRef<bool(Id)> is_stored);

// A factor as matrices with regular steps in the value that it is a view of.
struct Matrices {
  // The number of a matrix has one digit for each dim of the batch.
  struct Digit {
    int64_t unit;
    int64_t extent;
    int64_t step;
  };

  Id source;
  int64_t offset;
  int64_t row_step;
  int64_t column_step;
  std::vector<Digit> digits;  // But those whose step is 0. No step is negative.
};
std::optional<Matrices> as_matrices(const Graph& graph, Id factor,
                                    absl::FunctionRef<bool(Id)> is_stored);

// Whether two factors are views of one value, and each is the other's transpose.
bool are_transposes(const Graph& graph, Id a, Id b, absl::FunctionRef<bool(Id)> is_stored);

}  // namespace lazyfuse::ir
