#include "ir/record/node.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "ir/pool.h"

namespace lazyfuse::ir {

constexpr std::memory_order kRelaxed = std::memory_order_relaxed;

NodeRef new_node() { return std::allocate_shared_for_overwrite<Node>(Pooled<Node>()); }

void Node::add_operand(const NodeRef& operand) {
  operands.push_back(operand);
  depth.store(std::max(depth.load(kRelaxed), operand->depth.load(kRelaxed) + 1), kRelaxed);
  credit.store(credit.load(kRelaxed) + operand->credit.load(kRelaxed), kRelaxed);
  operand->credit.store(0, kRelaxed);
}

int Node::growth() const { return std::max(depth.load(kRelaxed), credit.load(kRelaxed)); }

void Node::clear_growth() {
  depth.store(0, kRelaxed);
  credit.store(0, kRelaxed);
}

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
