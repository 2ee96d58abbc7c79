// lazyfuse's own CUDA graphs. Those that the user captures are in captures.h.
#pragma once

#include <absl/container/fixed_array.h>

#include <memory>
#include <span>

#include "ir/kernel/launch_table.h"
#include "runtime/backend.h"
#include "runtime/cuda/context.h"

namespace lazyfuse::runtime {

// A launch's words as the driver takes them. It reads as many bytes as each parameter has, and
// those are a word's low ones. A table is one parameter, which starts at the first word.
struct KernelParameters {
  explicit KernelParameters(std::span<uint64_t> words) : pointers(words.size()) {
    for (size_t i = 0; i < words.size(); ++i) pointers[i] = &words[i];
  }

  absl::FixedArray<void*, ir::kTableBytes / sizeof(uint64_t)> pointers;
};

std::unique_ptr<LaunchGraph> new_cuda_graph(Context& gpu, Streams& streams);

}  // namespace lazyfuse::runtime
