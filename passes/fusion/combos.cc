#include "passes/fusion/combos.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <utility>

#include "passes/cost_model.h"

namespace lazyfuse::passes {
namespace {

using Batch = std::vector<int>;

// The same in every process, unlike absl::Hash, since plans must repeat.
uint64_t mix(uint64_t state, uint64_t word) {
  state = (state + word + 1) * 0x9e3779b97f4a7c15;
  return state ^ (state >> 29);
}

std::vector<int> distances_from_end(const std::vector<KernelSketch>& kernels) {
  std::vector<int> distances(kernels.size());
  for (auto kernel = std::ssize(kernels) - 1; kernel >= 0; --kernel) {
    for (const int source : kernels[kernel].sources) {
      distances[source] = std::max(distances[source], distances[kernel] + 1);
    }
  }
  return distances;
}

// Each batch is filed under its last kernel.
std::vector<Batch> gather(const std::vector<KernelSketch>& kernels) {
  struct Open {
    Batch members;
    int64_t bytes = 0;
  };
  std::vector<Batch> batches(kernels.size());
  const auto close = [&](Open& open) {
    if (open.members.size() >= kFewestKernelsInBatch) {
      for (const int member : open.members) batches[member].clear();
      batches[open.members.back()] = open.members;
    }
    open = {};
  };

  const std::vector<int> distances = distances_from_end(kernels);
  std::vector<int64_t> upstream(kernels.size());  // The most temporary bytes on the way there.
  absl::flat_hash_map<std::pair<uint64_t, int>, Open> kinds;
  for (int kernel = 0; kernel < std::ssize(kernels); ++kernel) {
    const auto& [fingerprint, own_bytes, sources] = kernels[kernel];
    batches[kernel] = {kernel};
    upstream[kernel] = own_bytes;
    for (const int source : sources)
      upstream[kernel] = std::max(upstream[kernel], upstream[source]);
    if (fingerprint == 0) continue;
    // A kernel that nothing reads just waits for its batch. Any other brings its sources forward.
    const int64_t bytes = distances[kernel] == 0 ? own_bytes : upstream[kernel];
    Open& open = kinds[{fingerprint, distances[kernel]}];
    if (open.bytes + bytes > kMostTemporaryBytesInBatch) close(open);
    open.members.push_back(kernel);
    open.bytes += bytes;
  }
  for (auto& [kind, open] : kinds) close(open);
  return batches;
}

}  // namespace

std::vector<uint64_t> fingerprints(const ir::Graph& graph, const std::vector<bool>& is_root) {
  std::vector<uint64_t> prints(graph.size());
  for (ir::Id id = 0; id < graph.size(); ++id) {
    const ir::Value& value = graph[id];
    uint64_t print = mix(mix(0, static_cast<int>(value.op)), static_cast<int>(value.dtype));
    if (value.op == ir::Op::literal) print = mix(print, value.bits());
    for (const ir::Id operand : value.operands) {
      const bool is_read = is_root[operand] || graph[operand].op == ir::Op::input;
      print = mix(print, is_read ? static_cast<uint64_t>(graph[operand].dtype) : prints[operand]);
    }
    prints[id] = print;
  }
  return prints;
}

// A batch runs where its last kernel stood, unless one of its results is needed before that.
std::vector<Batch> form_batches(const std::vector<KernelSketch>& kernels) {
  std::vector<Batch> batches = gather(kernels);
  std::vector<int> batch_of(kernels.size());
  for (int last = 0; last < std::ssize(batches); ++last) {
    for (const int member : batches[last]) batch_of[member] = last;
  }

  std::vector<Batch> ordered;
  std::vector<bool> has_waited(batches.size());  // For its sources.
  std::vector<int> stack;
  for (int next = 0; next < std::ssize(batches); ++next) {
    for (stack.push_back(next); !stack.empty();) {
      const int top = stack.back();
      if (has_waited[top]) {
        if (!batches[top].empty()) ordered.push_back(std::exchange(batches[top], {}));
        stack.pop_back();
        continue;
      }
      has_waited[top] = true;
      const auto before = std::ssize(stack);
      for (const int member : batches[top]) {
        for (const int source : kernels[member].sources) stack.push_back(batch_of[source]);
      }
      std::sort(stack.begin() + before, stack.end(), std::greater{});
    }
  }
  return ordered;
}

}  // namespace lazyfuse::passes
