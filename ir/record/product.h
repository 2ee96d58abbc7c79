// What the recorder, the planner and the kernels all know about Op::matmul.
#pragma once

#include <absl/functional/function_ref.h>

#include "ir/graph/graph.h"
#include "ir/record/expr.h"
#include "ir/target.h"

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

// Every span but the whole inner dim is a multiple of this, so that vectors stay aligned.
inline constexpr int64_t kSpanUnit = 16;

// From which GPU on tensor cores multiply factors of this dtype. There a plan's products may have
// them as they are: 16-bit floats under a float32 result, or 8-bit integers under one of up to 32
// bits.
int lowest_sm_with_tensor_cores(DType factors);
bool is_tensor_core_product(DType factors, DType result);

bool matmul_is_valid(const Graph& graph, const Value& matmul);

// Whether an operand's neighbours along its last dim lie at least as close in memory as those along
// the dim before. It is a guess that only speed depends on.
bool is_row_major(const Graph& graph, Id operand, absl::FunctionRef<bool(Id)> is_stored);

namespace expr {

// Of [batch, rows, inner] and [batch, inner, columns].
Expr matmul(const Expr& a, const Expr& b);

}  // namespace expr
}  // namespace lazyfuse::ir
