#include "passes/fusion/combos.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <utility>

#include "passes/cost_model.h"
#include "passes/fusion/mix.h"

namespace lazyfuse::passes {
namespace {

using Combo = std::vector<int>;

std::vector<int> distances_from_end(const std::vector<KernelSketch>& kernels) {
  std::vector<int> distances(kernels.size());
  for (auto kernel = std::ssize(kernels) - 1; kernel >= 0; --kernel) {
    for (const int source : kernels[kernel].sources) {
      distances[source] = std::max(distances[source], distances[kernel] + 1);
    }
  }
  return distances;
}

// Each combo is filed under its last kernel.
std::vector<Combo> gather(const std::vector<KernelSketch>& kernels) {
  struct Open {
    Combo members;
    int64_t bytes = 0;
  };
  std::vector<Combo> combos(kernels.size());
  const auto close = [&](Open& open) {
    if (open.members.size() >= kFewestKernelsInCombo) {
      for (const int member : open.members) combos[member].clear();
      combos[open.members.back()] = open.members;
    }
    open = {};
  };

  const std::vector<int> distances = distances_from_end(kernels);
  std::vector<int64_t> upstream(kernels.size());  // The most temporary bytes on the way there.
  absl::flat_hash_map<std::pair<uint64_t, int>, Open> kinds;
  for (int kernel = 0; kernel < std::ssize(kernels); ++kernel) {
    const auto& [fingerprint, own_bytes, sources] = kernels[kernel];
    combos[kernel] = {kernel};
    upstream[kernel] = own_bytes;
    for (const int source : sources)
      upstream[kernel] = std::max(upstream[kernel], upstream[source]);
    if (fingerprint == 0) continue;
    // A kernel that nothing reads just waits for its combo. Any other brings its sources forward.
    const int64_t bytes = distances[kernel] == 0 ? own_bytes : upstream[kernel];
    Open& open = kinds[{fingerprint, distances[kernel]}];
    if (open.bytes + bytes > kMostTemporaryBytesInCombo) close(open);
    open.members.push_back(kernel);
    open.bytes += bytes;
  }
  for (auto& [kind, open] : kinds) close(open);
  return combos;
}

}  // namespace

std::vector<uint64_t> fingerprints(const ir::Graph& graph, const std::vector<bool>& is_root) {
  std::vector<uint64_t> prints(graph.size());
  for (ir::Id id = 0; id < graph.size(); ++id) {
    const ir::Value& value = graph[id];
    uint64_t print = mix(mix(0, static_cast<int>(value.op)), static_cast<int>(value.dtype));
    // The pieces of one value are alike, but belong in one kernel.
    print = mix(print, value.piece);
    if (value.op == ir::Op::literal) print = mix(print, value.as<ir::Literal>().bits);
    for (const ir::Id operand : value.operands) {
      const bool is_read = is_root[operand] || graph[operand].op == ir::Op::input;
      print = mix(print, is_read ? static_cast<uint64_t>(graph[operand].dtype) : prints[operand]);
    }
    prints[id] = print;
  }
  return prints;
}

// A combo runs where its last kernel stood, unless one of its results is needed before that.
std::vector<Combo> form_combos(const std::vector<KernelSketch>& kernels) {
  std::vector<Combo> combos = gather(kernels);
  std::vector<int> combo_of(kernels.size());
  for (int last = 0; last < std::ssize(combos); ++last) {
    for (const int member : combos[last]) combo_of[member] = last;
  }

  std::vector<Combo> ordered;
  std::vector<bool> has_waited(combos.size());  // For its sources.
  std::vector<int> stack;
  for (int next = 0; next < std::ssize(combos); ++next) {
    for (stack.push_back(next); !stack.empty();) {
      const int top = stack.back();
      if (has_waited[top]) {
        if (!combos[top].empty()) ordered.push_back(std::exchange(combos[top], {}));
        stack.pop_back();
        continue;
      }
      has_waited[top] = true;
      const auto before = std::ssize(stack);
      for (const int member : combos[top]) {
        for (const int source : kernels[member].sources) stack.push_back(combo_of[source]);
      }
      std::sort(stack.begin() + before, stack.end(), std::greater{});
    }
  }
  return ordered;
}

}  // namespace lazyfuse::passes
