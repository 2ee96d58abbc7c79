#include "passes/memory/memory.h"

#include <absl/container/btree_map.h>

#include <algorithm>

namespace lazyfuse::passes {
namespace {

using FreeBlocks = absl::btree_multimap<int64_t, int>;  // By their bytes.

// A result keeps its block, so that must be no larger. A temporary takes the best fit, or else
// enlarges the largest, but neither by more than a factor of two.
FreeBlocks::iterator choose(FreeBlocks& free, const Lifetime& lifetime) {
  const int64_t most = lifetime.last == Lifetime::kResult ? lifetime.bytes : 2 * lifetime.bytes;
  auto block = free.lower_bound(lifetime.bytes);
  if (block != free.end() && block->first <= most) return block;
  if (block == free.begin()) return free.end();
  --block;
  return 2 * block->first >= lifetime.bytes ? block : free.end();
}

}  // namespace

MemoryPlan plan_memory(std::span<const Lifetime> lifetimes) {
  MemoryPlan plan;
  FreeBlocks free;
  absl::btree_multimap<int, int> busy;  // By their last launches.
  for (const Lifetime& lifetime : lifetimes) {
    for (; !busy.empty() && busy.begin()->first < lifetime.first; busy.erase(busy.begin())) {
      free.emplace(plan.block_bytes[busy.begin()->second], busy.begin()->second);
    }
    auto block = static_cast<int>(plan.block_bytes.size());
    if (const auto chosen = choose(free, lifetime); chosen != free.end()) {
      block = free.extract(chosen).mapped();
      plan.block_bytes[block] = std::max(plan.block_bytes[block], lifetime.bytes);
    } else {
      plan.block_bytes.push_back(lifetime.bytes);
    }
    busy.emplace(lifetime.last, block);
    plan.block_of.push_back(block);
  }
  return plan;
}

}  // namespace lazyfuse::passes
