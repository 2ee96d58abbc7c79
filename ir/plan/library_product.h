// The launch of an Op::library_call. It has no code: its words are a call of cuBLASLt.
#pragma once

#include <cstdint>

#include "ir/kernel/kernel.h"
#include "ir/plan/plan.h"

namespace lazyfuse::ir {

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
