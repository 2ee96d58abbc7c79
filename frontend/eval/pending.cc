#include "frontend/eval/pending.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace lazyfuse::frontend {
namespace {

using ir::Node;
using ir::NodeRef;
using ir::Op;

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
    pending_.sources.reserve(128);
    pending_.inputs.reserve(16);
    pending_.scalars.reserve(16);
    pending_.outputs.reserve(4);
    visits_.reserve(128);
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
    for (Visit& visit : visits_ | std::views::reverse) {
      if (!visit.is_output) note_fate(visit);
    }
    ir::PooledVector<ir::Id> outputs(pending_.outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = visit_of(*pending_.outputs[i]).id;
    pending_.key = std::move(key_).finish(outputs);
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
      key_.mark_dead(visit.id);
      return;
    }
    if (is_held && !node->follows_memory) {
      pending_.held.push_back({node, visit.id});
      key_.mark_held(visit.id);
    }
    if (!is_held && !visit.survives) return;
    for (const NodeRef& operand : node->operands) visit_of(*operand).survives = true;
  }

  ir::Id add_value(const Node& node) {
    const auto next = [](const auto& list) { return static_cast<int>(list.size()); };
    if (node.storage) {
      const ir::Numbered input{next(pending_.inputs)};
      pending_.inputs.push_back(node.storage);
      pending_.claim = std::max(pending_.claim, node.claim);
      return encode(node, Op::input, input);
    }
    if (node.op == Op::scalar) {
      const ir::Numbered scalar{next(pending_.scalars)};
      pending_.scalars.push_back(node.value);
      return encode(node, Op::scalar, scalar);
    }
    if (node.op == Op::check_index) {
      ir::Bounds bounds = node.as<ir::Bounds>();
      bounds.number = next(pending_.checks);
      pending_.checks.push_back(
          {node.where, node.operands[0]->dtype, bounds.extent, !bounds.negatives_wrap});
      return encode(node, node.op, bounds);
    }
    const bool renames = node.op == Op::identity && node.shape == node.operands[0]->shape;
    if (renames || node.op == Op::blob) return visit_of(*node.operands[0]).id;
    return encode(node, node.op, node.attributes);
  }

  ir::Id encode(const Node& node, Op op, const ir::Attributes& attributes) {
    const auto id_of = [this](const NodeRef& operand) { return visit_of(*operand).id; };
    pending_.sources.push_back(node.where);
    return key_.add(op, node, attributes, std::span(node.operands) | std::views::transform(id_of),
                    node.backward && op != Op::input);
  }

  const uint64_t walk_ = new_walk();
  Pending pending_;
  ir::KeyWriter key_;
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
