// A product that cuBLASLt computes. In a plan it is an Op::matmul whose operands are in memory, in
// any shape, and whose attributes say where the matrices lie in them. Its launch has no code.
#pragma once

#include <cstdint>

#include "ir/kernel/kernel.h"
#include "ir/plan/plan.h"

namespace lazyfuse::ir {

// Counted in elements. Along the rows or the columns the step is 1, and along the other it is
// large enough that no two elements of a matrix coincide.
struct MatrixLayout {
  int64_t offset;
  int64_t batch_step;
  int64_t row_step;
  int64_t column_step;
};

struct LibraryProduct {
  static LibraryProduct of(const Value& matmul);
  Shape attributes() const;

  int64_t inner;
  MatrixLayout left;
  MatrixLayout right;
};

inline bool calls_library(const Value& value) {
  return value.op == Op::matmul && rank(value.attributes) > 1;
}

// The words of the launch. The result is dense, and has the factors' dtype or float32.
struct LibraryCall {
  uint64_t left_address;
  uint64_t right_address;
  uint64_t result_address;
  uint64_t workspace_address;
  int64_t factor_dtype;
  int64_t result_dtype;
  int64_t batch;
  int64_t rows;
  int64_t columns;
  LibraryProduct product;
};

// With 0 for each address.
LibraryCall library_call(const Value& matmul, DType factors);

// What the planner may ask of cuBLASLt.
class Library {
 public:
  virtual ~Library() = default;

  virtual bool has_kernel_for(const LibraryCall& call) = 0;
};

// It is fixed, since cuBLASLt's choice of a kernel, and so the result's bits, depend on it.
inline constexpr int64_t kWorkspaceBytes = 32 << 20;

Launch library_launch(const Plan& plan, const Group& group);

}  // namespace lazyfuse::ir
