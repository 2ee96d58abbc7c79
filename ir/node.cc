#include "ir/node.h"

#include <memory>
#include <utility>

#include "ir/pool.h"

namespace lazyfuse::ir {

NodeRef new_node() { return std::allocate_shared_for_overwrite<Node>(Pooled<Node>()); }

Node::~Node() {
  if (operands.empty()) return;
  // The outermost destructor on this thread releases the operands of those that it triggers.
  thread_local PooledVector<NodeRef>* orphans = nullptr;
  if (orphans != nullptr) {
    for (NodeRef& operand : operands) orphans->push_back(std::move(operand));
    return;
  }
  PooledVector<NodeRef> mine;
  orphans = &mine;
  operands.clear();
  while (!mine.empty()) {
    const NodeRef last = std::move(mine.back());
    mine.pop_back();
  }
  orphans = nullptr;
}

std::mutex& graph_mutex() {
  static std::mutex mutex;
  return mutex;
}

}  // namespace lazyfuse::ir
