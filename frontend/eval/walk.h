// What the walks over pending nodes share. The walks need ir::graph_mutex().
#pragma once

#include <algorithm>

#include "ir/pool.h"
#include "ir/record/node.h"
#include "runtime/allocator.h"

namespace lazyfuse::frontend {

// A number for Node::marks.
inline uint64_t new_walk() {
  static uint64_t walks = 0;
  return ++walks;
}

// Calls `leave` with each node under `root`, operands first, for which `enter` returned true.
template <class Enter, class Leave>
void post_order(const ir::NodeRef& root, Enter enter, Leave leave) {
  struct Frame {
    const ir::NodeRef* node;
    const ir::NodeRef* next_operand;
    const ir::NodeRef* end;
  };
  const auto frame_of = [](const ir::NodeRef& node) {
    for (const ir::NodeRef& operand : node->operands) ir::prefetch(operand.get(), sizeof(ir::Node));
    const ir::NodeRef* first = node->operands.data();
    return Frame{&node, first, first + node->operands.size()};
  };
  if (!enter(*root)) return;
  ir::PooledVector<Frame> stack;  // Above `top`.
  for (Frame top = frame_of(root);;) {
    if (top.next_operand == top.end) {
      leave(*top.node);
      if (stack.empty()) return;
      top = stack.back();
      stack.pop_back();
    } else if (const ir::NodeRef& operand = *top.next_operand++; enter(*operand)) {
      if (stack.capacity() == 0) stack.reserve(32);
      stack.push_back(top);
      top = frame_of(operand);
    }
  }
}

// Whether a value that was not asked for may be stored without surprising anyone by its size. A
// lazy tensor can be far larger than memory, as the differences of all pairs of points are.
inline bool is_cheap_to_keep(const ir::Node& node, int64_t largest_input_bytes) {
  constexpr int64_t kSmallBytes = 16 << 20;
  constexpr int64_t kWidestCast = 4;
  return node.bytes() <= std::max(kSmallBytes, kWidestCast * largest_input_bytes);
}

// Whether a buffer that has `owners` references in all may be overwritten by those.
inline bool is_spare(const std::shared_ptr<ir::Storage>& storage, int owners) {
  const runtime::Buffer& buffer = runtime::buffer_of(*storage);
  return storage.use_count() == owners && !buffer.loan && !buffer.whole && !buffer.exported;
}

}  // namespace lazyfuse::frontend
