// The little that lazyfuse uses of cuBLASLt's C interface, which versions 12 and 13 share. It is
// declared here since NVIDIA's header comes only with hundreds of megabytes of library. A test
// compares the two where both are present.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace lazyfuse::runtime::lt {

using Status = int;    // 0 is success.
using Object = void*;  // A handle, an operation, a layout or a preference.

inline constexpr Status kAllocationFailed = 3;

// Data types, and types to compute in.
inline constexpr int kFloat32 = 0;
inline constexpr int kFloat64 = 1;
inline constexpr int kFloat16 = 2;
inline constexpr int kBfloat16 = 14;
inline constexpr int kComputeFloat32 = 68;
inline constexpr int kComputeFloat64 = 70;

// Attributes of an operation, each an int32 that is 1 to transpose.
inline constexpr int kTransposeA = 3;
inline constexpr int kTransposeB = 4;

// Attributes of a layout.
inline constexpr int kBatchCount = 5;   // int32
inline constexpr int kBatchStride = 6;  // int64

// Attributes of a preference.
inline constexpr int kMostWorkspace = 1;     // uint64
inline constexpr int kReductionSchemes = 3;  // uint32
inline constexpr int kAlignmentOfA = 5;      // uint32, and followed by those of B, C and D.
inline constexpr int kImplementations = 12;  // uint64

inline constexpr uint32_t kReduceInComputeType = 2;
inline constexpr uint64_t kSumsInFloat16 = uint64_t{1} << 8;
inline constexpr uint64_t kInputsInTf32 = uint64_t{4} << 16;

struct Choice {
  std::array<uint64_t, 8> algorithm;
  size_t workspace_bytes;
  Status status;
  float waves;
  std::array<int, 4> reserved;
};

using Destroy = Status (*)(Object);
using SetAttribute = Status (*)(Object, int attribute, const void* value, size_t bytes);

// Each has its name here after "cublasLt".
struct Functions {
  Status (*Create)(Object* handle);
  const char* (*GetStatusString)(Status);
  Status (*MatmulDescCreate)(Object* operation, int compute_type, int scale_type);
  SetAttribute MatmulDescSetAttribute;
  Destroy MatmulDescDestroy;
  Status (*MatrixLayoutCreate)(Object* layout, int type, uint64_t rows, uint64_t columns,
                               int64_t column_step);
  SetAttribute MatrixLayoutSetAttribute;
  Destroy MatrixLayoutDestroy;
  Status (*MatmulPreferenceCreate)(Object* preference);
  SetAttribute MatmulPreferenceSetAttribute;
  Destroy MatmulPreferenceDestroy;
  Status (*MatmulAlgoGetHeuristic)(Object handle, Object operation, Object a, Object b, Object c,
                                   Object d, Object preference, int wanted, Choice* choices,
                                   int* found);
  // d = alpha * a * b + beta * c
  Status (*Matmul)(Object handle, Object operation, const void* alpha, const void* a,
                   Object a_layout, const void* b, Object b_layout, const void* beta, const void* c,
                   Object c_layout, void* d, Object d_layout, const void* algorithm,
                   void* workspace, size_t workspace_bytes, void* stream);
};

}  // namespace lazyfuse::runtime::lt
