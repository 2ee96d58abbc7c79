#include "ir/node.h"

#include <array>
#include <memory>
#include <utility>

namespace lazyfuse::ir {
namespace {

// The memory of freed nodes. A step frees dozens at once, and malloc's own quick lists hold seven.
// It has no destructor, since a static tensor is freed after its thread's objects are.
struct Spares {
  static constexpr int kCapacity = 256;

  std::array<void*, kCapacity> blocks;
  int count;
  int room;  // 0 until the thread makes a node, and again once it is ending.
};
thread_local constinit Spares spares{};

struct SparesOwner {
  SparesOwner() { spares.room = Spares::kCapacity; }
  SparesOwner(const SparesOwner&) = delete;
  SparesOwner& operator=(const SparesOwner&) = delete;
  ~SparesOwner() {
    spares.room = 0;
    while (spares.count > 0) ::operator delete(spares.blocks[--spares.count]);
  }
};

// allocate_shared asks it for one type only, so all blocks have one size.
template <class T>
struct Recycler {
  using value_type = T;

  Recycler() = default;
  template <class U>
  Recycler(const Recycler<U>& /*other*/) {}

  T* allocate(size_t /*one*/) {
    if (spares.count > 0) return static_cast<T*>(spares.blocks[--spares.count]);
    thread_local const SparesOwner owner;
    return static_cast<T*>(::operator new(sizeof(T)));
  }

  void deallocate(T* block, size_t /*one*/) {
    if (spares.count < spares.room) {
      spares.blocks[spares.count++] = block;
    } else {
      ::operator delete(block);
    }
  }

  bool operator==(const Recycler&) const = default;
};

}  // namespace

NodeRef new_node() { return std::allocate_shared_for_overwrite<Node>(Recycler<Node>()); }

Node::~Node() {
  // The outermost destructor on this thread releases the operands of those that it triggers.
  thread_local NodeRefs* orphans = nullptr;
  if (orphans != nullptr) {
    for (NodeRef& operand : operands) orphans->push_back(std::move(operand));
    return;
  }
  orphans = &operands;
  while (!operands.empty()) {
    const NodeRef last = std::move(operands.back());
    operands.pop_back();
  }
  orphans = nullptr;
}

std::mutex& graph_mutex() {
  static std::mutex mutex;
  return mutex;
}

}  // namespace lazyfuse::ir
