#include "passes/fusion/kernel_order.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

namespace lazyfuse::passes {

KernelOrder::KernelOrder(int kernels) : nodes_(kernels) {
  for (int kernel = 0; kernel < kernels; ++kernel) nodes_[kernel].position = kernel;
}

void KernelOrder::add_dependency(int earlier, int later) {
  nodes_[earlier].after.insert(later);
  nodes_[later].before.insert(earlier);
}

bool KernelOrder::collect(int from, int to, Neighbours Node::* direction,
                          std::vector<int>& found) const {
  constexpr size_t kLongestSearch = 512;  // Giving up keeps planning linear.
  const int low = std::min(position(from), position(to));
  const int high = std::max(position(from), position(to));
  absl::flat_hash_set<int> seen;
  for (std::vector<int> stack{from}; !stack.empty();) {
    const int kernel = stack.back();
    stack.pop_back();
    for (const int next : nodes_[kernel].*direction) {
      if (next == to && kernel != from) return false;
      if (position(next) <= low || position(next) >= high || !seen.insert(next).second) continue;
      found.push_back(next);
      stack.push_back(next);
    }
    if (found.size() > kLongestSearch) return false;
  }
  std::ranges::sort(found, {}, [this](int kernel) { return position(kernel); });
  return true;
}

bool KernelOrder::merge(int kept, int gone) {
  const bool kept_is_first = position(kept) < position(gone);
  const int first = kept_is_first ? kept : gone;
  const int second = kept_is_first ? gone : kept;
  std::vector<int> moved;  // What must precede the merged kernel, the pair, and what must follow.
  std::vector<int> followers;
  const bool knows_followers = collect(first, second, &Node::after, followers);
  const bool knows_leaders = collect(second, first, &Node::before, moved);
  if (knows_followers && knows_leaders) {
    moved.insert(moved.end(), {kept, gone});
    moved.insert(moved.end(), followers.begin(), followers.end());
    std::vector<int> positions(moved.size());
    std::ranges::transform(moved, positions.begin(),
                           [this](int kernel) { return position(kernel); });
    std::ranges::sort(positions);
    for (size_t i = 0; i < moved.size(); ++i) nodes_[moved[i]].position = positions[i];
  } else if (knows_leaders && moved.empty()) {
    // However far apart they are, one that needs nothing in between can go to the other's place.
    nodes_[kept].position = position(first);
  } else {
    return false;
  }

  for (const int earlier : std::exchange(nodes_[gone].before, {})) {
    nodes_[earlier].after.erase(gone);
    if (earlier != kept) add_dependency(earlier, kept);
  }
  for (const int later : std::exchange(nodes_[gone].after, {})) {
    nodes_[later].before.erase(gone);
    if (later != kept) add_dependency(kept, later);
  }
  return true;
}

}  // namespace lazyfuse::passes
