#include "ir/record/node.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "ir/pool.h"

namespace lazyfuse::ir {

constexpr std::memory_order kRelaxed = std::memory_order_relaxed;

NodeRef new_node() { return std::allocate_shared_for_overwrite<Node>(Pooled<Node>()); }

NodeRefs Node::settle(std::shared_ptr<Storage> computed) {
  storage = std::move(computed);
  companions.clear();
  clear_growth();
  age.store(-1, kRelaxed);  // Its users start afresh, whatever their epoch.
  return std::exchange(operands, {});
}

int Node::growth() const { return std::max(depth.load(kRelaxed), credit.load(kRelaxed)); }

void Node::clear_growth() {
  depth.store(0, kRelaxed);
  credit.store(0, kRelaxed);
}

// Releasing an operand may run its destructor inside this one. Where that has gone deep, operands
// are left to the outermost destructor on this thread instead.
Node::~Node() {
  if (operands.empty()) return;
  for (const NodeRef& operand : operands) prefetch(operand.get(), sizeof(Node));
  loop.reset();  // Its body holds the operands too.
  constexpr int kDeepest = 32;
  thread_local constinit struct {
    int depth = 0;
    PooledVector<NodeRef>* orphans = nullptr;
  } nest;
  if (nest.depth == kDeepest) {
    for (NodeRef& operand : operands) nest.orphans->push_back(std::move(operand));
    return;
  }
  PooledVector<NodeRef> mine;
  if (nest.depth++ == 0) nest.orphans = &mine;
  operands.clear();
  while (!mine.empty()) {
    const NodeRef last = std::move(mine.back());
    mine.pop_back();
  }
  --nest.depth;
}

std::mutex& graph_mutex() {
  static std::mutex mutex;
  return mutex;
}

}  // namespace lazyfuse::ir
