#include "runtime/cuda/parameters.h"

#include <array>
#include <bit>
#include <cstring>

namespace lazyfuse::runtime {
namespace {

static_assert(sizeof(CUtensorMap) == ir::TensorMap::kEncodedBytes);

void encode(const Context& gpu, const uint64_t* words, CUtensorMap& encoded) {
  using Box = std::array<cuuint32_t, ir::TensorMap::kRank>;
  ir::TensorMap map{};
  std::memcpy(&map, words, sizeof(map));
  const Box panel{ir::kPanelWidth, static_cast<cuuint32_t>(map.lines), 1, 1};
  const Box steps{1, 1, 1, 1};
  const CUresult result = gpu.driver.cuTensorMapEncodeTiled(
      &encoded, CU_TENSOR_MAP_DATA_TYPE_UINT16, ir::TensorMap::kRank,
      std::bit_cast<void*>(map.address + map.offset), map.extents.data(), map.strides.data(),
      panel.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  gpu.check(result, "cuTensorMapEncodeTiled");
}

}  // namespace

KernelParameters::KernelParameters(const Context& gpu, const Function& function,
                                   std::span<uint64_t> words)
    : pointers_(words.size()), maps_(function.tensor_maps) {
  const size_t plain = words.size() - maps_.size() * ir::kTensorMapWords;
  for (size_t i = 0; i < plain; ++i) pointers_[i] = &words[i];
  for (size_t i = 0; i < maps_.size(); ++i) {
    encode(gpu, &words[plain + i * ir::kTensorMapWords], maps_[i]);
    pointers_[plain + i] = &maps_[i];
  }
}

}  // namespace lazyfuse::runtime
