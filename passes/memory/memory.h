// Lets the values of one plan take turns in a few blocks. An evaluation allocates them all before
// its first launch, so that it cannot run out of memory once it has overwritten an input.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

namespace lazyfuse::passes {

// Some bytes that are needed from one launch to another, both included.
struct Lifetime {
  static constexpr int kResult = std::numeric_limits<int>::max();  // As `last`.

  int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct MemoryPlan {
  std::vector<int64_t> block_bytes;
  std::vector<int> block_of;  // For each lifetime.
};

// The lifetimes are in the order of their first launches.
MemoryPlan plan_memory(std::span<const Lifetime> lifetimes);

}  // namespace lazyfuse::passes
