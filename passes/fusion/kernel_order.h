// Keeps kernels in an order that they can run in while pairs of them merge, after Pearce and Kelly:
// a merge looks only at the kernels that lie between the pair.
#pragma once

#include <absl/container/btree_set.h>

#include <vector>

namespace lazyfuse::passes {

class KernelOrder {
 public:
  explicit KernelOrder(int kernels);

  void add_dependency(int earlier, int later);  // Before any merge; earlier < later.
  int position(int kernel) const { return nodes_[kernel].position; }

  // Merges `gone` into `kept`, unless a third kernel must run between them.
  bool merge(int kept, int gone);

 private:
  using Neighbours = absl::btree_set<int>;
  struct Node {
    int position = 0;
    Neighbours before;
    Neighbours after;
  };

  // Collects in order what `from` reaches short of `to`. False if it reaches `to` indirectly.
  bool collect(int from, int to, Neighbours Node::* direction, std::vector<int>& found) const;

  std::vector<Node> nodes_;
};

}  // namespace lazyfuse::passes
