// All that planning and code generation may know about a device.
#pragma once

#include <cstdint>

namespace lazyfuse::ir {

struct Target {
  int sm = 0;                 // 75, 80 or 90 for a GPU; 0 for this machine's CPU.
  int vector_bytes = 16;      // The widest access: 16 on a GPU; 16, 32 or 64 on a CPU.
  int64_t shared_bytes = 0;   // The most shared memory that a block may ask for.
  bool has_cublaslt = false;  // Whether a plan may hand products to it.

  bool is_gpu() const { return sm != 0; }
  bool operator==(const Target&) const = default;
};

inline constexpr int kWarpSize = 32;

// The bins that each block of a scatter may keep for itself, in shared memory or on the stack.
inline constexpr int64_t kOwnBinBytes = 48 << 10;

// The sums of a row's columns must fit in the registers of one block.
inline constexpr int64_t kLongestRowWithColumnSums = 8192;

}  // namespace lazyfuse::ir
