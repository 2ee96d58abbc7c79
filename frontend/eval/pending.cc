#include "frontend/eval/pending.h"

#include <algorithm>
#include <array>
#include <bit>
#include <ranges>
#include <utility>

namespace lazyfuse::frontend {
namespace {

using ir::Node;
using ir::NodeRef;

// A value in a key is this, then its shape, attributes and operands. After the last value come the
// outputs, and then their number.
struct Header {
  ir::Op op{};
  uint8_t dtype = 0;
  uint8_t backward : 1 = 0;
  uint8_t dead : 1 = 0;
  uint8_t held : 6 = 0;
  uint8_t rank = 0;
  uint16_t attributes = 0;
  uint16_t operands = 0;
};

// Pending nodes are counted again after this much growth.
constexpr int kCountInterval = 256;

uint64_t new_walk() {
  static uint64_t walks = 0;
  return ++walks;
}

// Calls `leave` with each node under `root`, operands first, for which `enter` returned true.
template <class Enter, class Leave>
void post_order(const NodeRef& root, Enter enter, Leave leave) {
  struct Frame {
    const NodeRef* node;
    const NodeRef* next_operand;
    const NodeRef* end;
  };
  const auto frame_of = [](const NodeRef& node) {
    const NodeRef* first = node->operands.data();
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
    } else if (const NodeRef& operand = *top.next_operand++; enter(*operand)) {
      if (stack.capacity() == 0) stack.reserve(32);
      stack.push_back(top);
      top = frame_of(operand);
    }
  }
}

class Collector {
 public:
  Collector() {
    pending_.key.reserve(512);
    pending_.sources.reserve(128);
    pending_.inputs.reserve(16);
    pending_.scalars.reserve(16);
    pending_.outputs.reserve(4);
    visits_.reserve(128);
    headers_.reserve(128);
  }

  void add_output(NodeRef root) {
    post_order(
        root, [&](Node& node) { return std::exchange(node.marks.walk, walk_) != walk_; },
        [&](const NodeRef& node) { visit(node); });
    visit_of(*root).is_output = true;
    pending_.outputs.push_back(std::move(root));
  }

  void add_companions() {
    const auto so_far = accompanied_;
    for (const Node* node : so_far) {
      for (const std::weak_ptr<Node>& weak : node->companions) {
        NodeRef companion = weak.lock();
        if (!companion || companion->storage || companion->device != node->device) continue;
        if (companion->marks.walk == walk_ && visit_of(*companion).is_output) continue;
        add_output(std::move(companion));
      }
    }
  }

  void add_held_updates() {
    for (const int update : updates_) {
      Visit& visit = visits_[update];
      if (visit.is_output || visit.node->use_count() == visit.uses) continue;
      visit.is_output = true;
      pending_.outputs.push_back(*visit.node);
    }
  }

  Pending finish() && {
    for (const NodeRef& output : pending_.outputs) pending_.key.push_back(visit_of(*output).id);
    pending_.key.push_back(std::ssize(pending_.outputs));
    for (Visit& visit : visits_ | std::views::reverse) {
      if (!visit.is_output) note_fate(visit);
    }
    return std::move(pending_);
  }

 private:
  struct Visit {
    const NodeRef* node;  // Among some node's operands, unless it is an output.
    ir::Id id;
    int uses = 0;  // By the nodes of this walk.
    bool is_output = false;
    bool survives = false;  // A user may stay pending after the evaluation.
  };

  Visit& visit_of(const Node& node) { return visits_[node.marks.visit]; }

  void visit(const NodeRef& node) {
    for (const NodeRef& operand : node->operands) ++visit_of(*operand).uses;
    if (!node->companions.empty()) accompanied_.push_back(node.get());
    node->marks.visit = static_cast<int>(visits_.size());
    if (node->is_update && !node->storage) updates_.push_back(node->marks.visit);
    visits_.push_back({.node = &node, .id = add_value(*node)});
  }

  // Its users come first. An output drops its operands, so only another handle keeps them alive.
  void note_fate(const Visit& visit) {
    const NodeRef& node = *visit.node;
    const bool is_held = node.use_count() > visit.uses;
    if (node->storage) {
      constexpr int kOwnReferences = 2;  // The node's, and that among the inputs.
      if (is_held || visit.survives || node->storage.use_count() > kOwnReferences) return;
      const runtime::Buffer& buffer = runtime::buffer_of(*node->storage);
      if (buffer.loan || buffer.exported) return;
      pending_.dead.push_back(node);
      flag(visit.id, {.dead = 1});
      return;
    }
    if (is_held && !node->follows_memory) {
      pending_.held.push_back({node, visit.id});
      flag(visit.id, {.held = 1});
    }
    if (!is_held && !visit.survives) return;
    for (const NodeRef& operand : node->operands) visit_of(*operand).survives = true;
  }

  void flag(ir::Id id, Header flags) {
    pending_.key[headers_[id]] |= std::bit_cast<int64_t>(flags);
  }

  ir::Id add_value(const Node& node) {
    if (node.storage) {
      const int64_t number = std::ssize(pending_.inputs);
      pending_.inputs.push_back(node.storage);
      pending_.claim = std::max(pending_.claim, node.claim);
      return encode(node, ir::Op::input, {&number, 1});
    }
    if (node.op == ir::Op::scalar) {
      const int64_t number = std::ssize(pending_.scalars);
      pending_.scalars.push_back(node.value);
      return encode(node, ir::Op::scalar, {&number, 1});
    }
    if (node.op == ir::Op::check_index) {
      const int64_t extent = node.attributes[0];
      const int64_t wraps = node.attributes[1];
      const int64_t number = std::ssize(pending_.checks);
      pending_.checks.push_back({node.where, node.operands[0]->dtype, extent, wraps == 0});
      return encode(node, node.op, std::array{extent, wraps, number});
    }
    const bool renames = node.op == ir::Op::identity && node.attributes.size() == 0 &&
                         node.shape == node.operands[0]->shape;
    if (renames || node.op == ir::Op::input) {  // The latter is a blob.
      return visit_of(*node.operands[0]).id;
    }
    return encode(node, node.op, {node.attributes.begin(), node.attributes.end()});
  }

  ir::Id encode(const Node& node, ir::Op op, std::span<const int64_t> attributes) {
    GraphKey& key = pending_.key;
    headers_.push_back(key.size());
    pending_.sources.push_back(node.where);
    key.push_back(std::bit_cast<int64_t>(Header{
        .op = op,
        .dtype = static_cast<uint8_t>(node.dtype),
        .backward = node.backward && op != ir::Op::input,
        .rank = static_cast<uint8_t>(node.shape.size()),
        .attributes = static_cast<uint16_t>(attributes.size()),
        .operands = static_cast<uint16_t>(node.operands.size()),
    }));
    for (const int64_t extent : node.shape) key.push_back(extent);
    for (const int64_t attribute : attributes) key.push_back(attribute);
    for (const NodeRef& operand : node.operands) key.push_back(visit_of(*operand).id);
    return static_cast<ir::Id>(headers_.size()) - 1;
  }

  const uint64_t walk_ = new_walk();
  Pending pending_;
  ir::PooledVector<size_t> headers_;  // The place of each value in the key.
  ir::PooledVector<Visit> visits_;
  ir::PooledVector<const Node*> accompanied_;
  ir::PooledVector<int> updates_;  // Positions in visits_.
};

// Stops at kFlushSize, and clears the growth of what it counts.
int count_pending(const NodeRef& root) {
  const uint64_t walk = new_walk();
  int count = 0;
  const auto enter = [&](Node& node) {
    if (count == kFlushSize || node.storage || node.marks.walk == walk) return false;
    node.marks.walk = walk;
    node.clear_growth();
    ++count;
    return true;
  };
  post_order(root, enter, [](const NodeRef&) {});
  return count;
}

}  // namespace

ir::Graph decode(const GraphKey& key) {
  const auto outputs = key.end() - 1 - key.back();
  auto next = key.begin();
  const auto take = [&](int count) { return std::span(std::exchange(next, next + count), count); };

  ir::Graph graph;
  graph.outputs.assign(outputs, key.end() - 1);
  // The last value is an output, so this spares a large graph the copies of growing.
  if (!graph.outputs.empty()) graph.values.reserve(std::ranges::max(graph.outputs) + 1);
  while (next != outputs) {
    const auto header = std::bit_cast<Header>(*next++);
    ir::Value value;
    value.op = header.op;
    value.dtype = static_cast<DType>(header.dtype);
    value.backward = header.backward != 0;
    value.dead = header.dead != 0;
    value.held = header.held != 0;
    value.shape = take(header.rank);
    value.attributes = take(header.attributes);
    for (const int64_t id : take(header.operands))
      value.operands.push_back(static_cast<ir::Id>(id));
    graph.add(std::move(value));
  }
  return graph;
}

Pending collect(std::span<const NodeRef> roots, Companions companions) {
  Collector collector;
  for (const NodeRef& root : roots) collector.add_output(root);
  if (companions == Companions::include) {
    collector.add_companions();
    collector.add_held_updates();
  }
  return std::move(collector).finish();
}

bool has_grown_large(const NodeRef& node) {
  if (node->growth() < kCountInterval) return false;
  const std::scoped_lock lock(ir::graph_mutex());
  return count_pending(node) == kFlushSize;
}

}  // namespace lazyfuse::frontend
