// What the planner and the kernels both know about Op::matmul.
#pragma once

#include <absl/functional/function_ref.h>

#include "ir/graph/graph.h"

namespace lazyfuse::ir {

// The sizes of an Op::matmul.
struct ProductSizes {
  ProductSizes(const Graph& graph, const Value& matmul);

  int64_t batch;
  int64_t rows;
  int64_t inner;
  int64_t columns;
  int64_t span;  // How much of the inner dim each part sums.
};

// Whether an operand's neighbours along its last dim lie at least as close in memory as those along
// the dim before. It is a guess that only speed depends on.
bool is_row_major(const Graph& graph, Id operand, absl::FunctionRef<bool(Id)> is_stored);

}  // namespace lazyfuse::ir
