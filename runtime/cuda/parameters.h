// A launch's words as the driver takes them.
#pragma once

#include <absl/container/fixed_array.h>

#include <span>
#include <vector>

#include "ir/kernel/launch_table.h"
#include "runtime/backend.h"
#include "runtime/cuda/context.h"

namespace lazyfuse::runtime {

// The driver reads as many bytes as each parameter has, and those are a word's low ones. A table is
// one parameter, which starts at the first word.
class KernelParameters {
 public:
  KernelParameters(const Context& gpu, const Function& function, std::span<uint64_t> words);

  void** pointers() { return pointers_.data(); }

 private:
  absl::FixedArray<void*, ir::kTableBytes / sizeof(uint64_t)> pointers_;
  std::vector<CUtensorMap> maps_;
};

}  // namespace lazyfuse::runtime
