#include "frontend/pending.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

namespace lazyfuse::frontend {
namespace {

using ir::Node;
using ir::NodeRef;

// A value in a key is this, then its shape, attributes and operands. After the last value come the
// outputs, and then their number.
struct Header {
  ir::Op op;
  uint8_t dtype;
  uint8_t backward : 1;
  uint8_t dead : 7;
  uint8_t rank;
  uint16_t attributes;
  uint16_t operands;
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
    size_t next_operand;
  };
  absl::InlinedVector<Frame, 64> stack;
  if (enter(*root)) stack.push_back({&root, 0});
  while (!stack.empty()) {
    Frame& top = stack.back();
    const ir::NodeRefs& operands = (*top.node)->operands;
    if (top.next_operand == operands.size()) {
      leave(*top.node);
      stack.pop_back();
    } else if (const NodeRef& operand = operands[top.next_operand++]; enter(*operand)) {
      stack.push_back({&operand, 0});
    }
  }
}

class Collector {
 public:
  Collector() {
    pending_.key.reserve(512);
    pending_.inputs.reserve(16);
    pending_.scalars.reserve(16);
    pending_.outputs.reserve(4);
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
    for (const int place : updates_) {
      Visit& visit = visits_[place];
      if (visit.is_output || visit.node->use_count() == visit.uses) continue;
      visit.is_output = true;
      pending_.outputs.push_back(*visit.node);
    }
  }

  Pending finish() && {
    for (const NodeRef& output : pending_.outputs) mark_dead_base(*output);
    for (const NodeRef& output : pending_.outputs) pending_.key.push_back(visit_of(*output).id);
    pending_.key.push_back(std::ssize(pending_.outputs));
    for (const Visit& visit : visits_) {
      if (visit.is_output || (*visit.node)->storage) continue;
      if (visit.node->use_count() > visit.uses) pending_.held.push_back({*visit.node, visit.id});
    }
    return std::move(pending_);
  }

 private:
  struct Visit {
    const NodeRef* node;  // Among some node's operands, unless it is an output.
    ir::Id id;
    size_t header;  // Its place in the key.
    int uses = 0;   // By the nodes of this walk.
    bool is_output = false;
  };

  Visit& visit_of(const Node& node) { return visits_[node.marks.place]; }

  void visit(const NodeRef& node) {
    for (const NodeRef& operand : node->operands) ++visit_of(*operand).uses;
    if (!node->companions.empty()) accompanied_.push_back(node.get());
    node->marks.place = static_cast<int>(visits_.size());
    if (node->is_update && !node->storage) updates_.push_back(node->marks.place);
    const size_t header = pending_.key.size();
    visits_.push_back({.node = &node, .id = add_value(*node), .header = header});
  }

  // Finds the input under an output's assignments, if nothing else can reach it or its bytes. Only
  // what they replace is overwritten, so neither a failure nor another thread that computes the
  // same output can tell.
  void mark_dead_base(const Node& output) {
    const Node* node = &output;
    bool assigned = false;
    while (!node->storage) {
      const bool assigns = node->op == ir::Op::assign_slice ||
                           (node->op == ir::Op::scatter && node->combine() == ir::Op::identity);
      if ((!assigns && node->op != ir::Op::reshape) || node->operands[0].use_count() > 1) return;
      assigned = assigned || assigns;
      node = node->operands[0].get();
    }
    constexpr int kOwnReferences = 2;  // The node's, and that among the inputs.
    if (!assigned || node->storage.use_count() > kOwnReferences) return;
    int64_t& word = pending_.key[visit_of(*node).header];
    auto header = std::bit_cast<Header>(word);
    header.dead = 1;
    word = std::bit_cast<int64_t>(header);
  }

  ir::Id add_value(const Node& node) {
    if (node.storage) {
      const int64_t number = std::ssize(pending_.inputs);
      pending_.inputs.push_back(node.storage);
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
    if (node.op == ir::Op::identity && node.shape == node.operands[0]->shape) {
      return visit_of(*node.operands[0]).id;
    }
    return encode(node, node.op, {node.attributes.begin(), node.attributes.end()});
  }

  ir::Id encode(const Node& node, ir::Op op, std::span<const int64_t> attributes) {
    GraphKey& key = pending_.key;
    key.push_back(std::bit_cast<int64_t>(Header{
        .op = op,
        .dtype = static_cast<uint8_t>(node.dtype),
        .backward = node.backward && op != ir::Op::input,
        .dead = 0,
        .rank = static_cast<uint8_t>(node.shape.size()),
        .attributes = static_cast<uint16_t>(attributes.size()),
        .operands = static_cast<uint16_t>(node.operands.size()),
    }));
    for (const int64_t extent : node.shape) key.push_back(extent);
    for (const int64_t attribute : attributes) key.push_back(attribute);
    for (const NodeRef& operand : node.operands) key.push_back(visit_of(*operand).id);
    return values_++;
  }

  const uint64_t walk_ = new_walk();
  Pending pending_;
  ir::Id values_ = 0;
  absl::InlinedVector<Visit, 128> visits_;
  absl::InlinedVector<const Node*, 4> accompanied_;
  absl::InlinedVector<int, 4> updates_;  // Places in visits_.
};

// Sets `depth` and `credit` of a new node and of those that its op recorded on the way. Credit is
// exact, since each node passes its own to one user only. But that user may be a dead end, whereas
// depth reaches every user.
void note_growth(const NodeRef& root) {
  const auto is_new = [](Node& node) { return node.marks.depth < 0; };
  post_order(root, is_new, [](const NodeRef& node) {
    int depth = 0;
    int credit = 0;
    for (const NodeRef& operand : node->operands) {
      if (operand->storage) continue;
      depth = std::max(depth, operand->marks.depth);
      credit += std::exchange(operand->marks.credit, 0);
    }
    node->marks.depth = depth + 1;
    node->marks.credit = credit + 1;
  });
}

// Stops at kFlushSize, and clears the growth of what it counts.
int count_pending(const NodeRef& root) {
  const uint64_t walk = new_walk();
  int count = 0;
  const auto enter = [&](Node& node) {
    if (count == kFlushSize || node.storage || node.marks.walk == walk) return false;
    node.marks = {.walk = walk, .depth = 0, .credit = 0};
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
  while (next != outputs) {
    const auto header = std::bit_cast<Header>(*next++);
    ir::Value value;
    value.op = header.op;
    value.dtype = static_cast<DType>(header.dtype);
    value.backward = header.backward != 0;
    value.dead = header.dead != 0;
    value.shape = take(header.rank);
    value.attributes = take(header.attributes);
    for (const int64_t id : take(header.operands))
      value.operands.push_back(static_cast<ir::Id>(id));
    graph.add(std::move(value));
  }
  graph.outputs.assign(outputs, key.end() - 1);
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
  note_growth(node);
  if (std::max(node->marks.depth, node->marks.credit) < kCountInterval) return false;
  return count_pending(node) == kFlushSize;
}

}  // namespace lazyfuse::frontend
