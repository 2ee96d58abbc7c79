// All that planning and code generation may know about a device.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "lazyfuse/dtype.h"

namespace lazyfuse::ir {

class Library;

// The bytes of a kernel's parameters that a driver takes: every one, and those since CUDA 12.1.
inline constexpr int kFewParameterBytes = 4096;
inline constexpr int kManyParameterBytes = 32764;

inline constexpr int kOldestGpu = 75;
inline constexpr int kHopper = 90;

// From which GPU on tensor cores multiply factors of this dtype.
constexpr int lowest_sm_with_tensor_cores(DType factors) {
  if (factors == float16) return kOldestGpu;
  return factors == bfloat16 || factors == int8 || factors == uint8 ? 80 : INT32_MAX;
}

struct Target {
  int sm = 0;                // A GPU's compute capability, as 86 for 8.6; 0 for this machine's CPU.
  int vector_bytes = 16;     // The widest access: 16 on a GPU; 16, 32 or 64 on a CPU.
  int64_t shared_bytes = 0;  // The most shared memory that a block may ask for.

  // These are of a GPU.
  int multiprocessors = 1;
  int resident_threads = 2048;  // The most that one multiprocessor holds.
  int float64_slowdown = 2;     // Float32 operations in the time of a float64 one.
  int parameter_bytes = kManyParameterBytes;
  Library* library = nullptr;  // cuBLASLt, if a plan may hand products to it.

  bool has_dot_products = false;  // A CPU has those of AVX-512: BF16 and VNNI.
  // A temporary of so many bytes is worth some time to do without.
  int64_t burdensome_bytes = int64_t{1} << 30;

  bool is_gpu() const { return sm != 0; }
  // Whether it multiplies matrices of this dtype faster than the same ones in 32 bits.
  bool keeps_narrow(DType factors) const {
    if (is_gpu()) return sm >= lowest_sm_with_tensor_cores(factors);
    return factors == int8 || factors == uint8 ||
           (factors == bfloat16 && has_dot_products && vector_bytes == 64);
  }
  // Whether four warps multiply such matrices together, straight from shared memory.
  bool has_group_mma(DType factors) const {
    return sm == kHopper && (factors == float16 || factors == bfloat16);
  }
  // Whether it copies from global to shared memory without passing through registers.
  bool has_direct_copies() const { return sm >= 80; }
  // Whether a kernel's blocks may start while the kernel before them runs, and wait for it there.
  bool has_dependent_launch() const { return sm >= kHopper; }
  // How many blocks of this size one multiprocessor holds, if their registers allow.
  int resident_blocks(int threads) const { return std::max(resident_threads / threads, 1); }
  // So many blocks leave hardly a multiprocessor idle.
  int64_t enough_blocks() const { return multiprocessors - multiprocessors / 32; }

  bool operator==(const Target&) const = default;
};

struct NamedGpu {
  std::string_view name;
  Target target;
};

// The GPUs that can be planned for without having one. Each is a common card of its generation.
inline constexpr std::array<NamedGpu, 6> kNamedGpus{{
    {"sm_75", {75, 16, 64 << 10, 40, 1024, 32}},     // T4
    {"sm_80", {80, 16, 163 << 10, 108, 2048, 2}},    // A100
    {"sm_86", {86, 16, 99 << 10, 82, 1536, 64}},     // GeForce RTX 3090
    {"sm_89", {89, 16, 99 << 10, 128, 1536, 64}},    // GeForce RTX 4090
    {"sm_90", {90, 16, 227 << 10, 132, 2048, 2}},    // H100
    {"sm_120", {120, 16, 99 << 10, 170, 1536, 64}},  // GeForce RTX 5090
}};

inline constexpr int kWarpSize = 32;

// Up to so many tensors whose elements take turns in memory are taken apart and put together in
// registers.
inline constexpr int kMostInterleaved = 4;

// So many floats may go into a bin one after the other, and be about as accurate as any sum.
inline constexpr int64_t kMostPlainTerms = 64;

// The bins that each block of a scatter may keep for itself, in shared memory or on the stack.
inline constexpr int64_t kOwnBinBytes = 48 << 10;

// The sums of a row's columns must fit in the registers of one block.
inline constexpr int64_t kLongestRowWithColumnSums = 8192;

}  // namespace lazyfuse::ir
