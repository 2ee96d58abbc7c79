#include "frontend/eval/pending.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "frontend/eval/walk.h"

namespace lazyfuse::frontend {
namespace {

using ir::Node;
using ir::NodeRef;
using ir::Op;

// What an earlier evaluation has computed under a node, and this one would compute again.
struct Repeats {
  int depth = 0;  // The longest chain of ops that do work.
  bool reads_data = false;
  bool reads_blob = false;
};

class Collector {
 public:
  explicit Collector(const NodeSet* given = nullptr) : given_(given) {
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

  // A gradient brings its loss, and through that the other results of the same function. It does
  // not bring the other gradients.
  void add_companions() {
    const auto so_far = accompanied_;
    for (const Node* accompanied : so_far) {
      const Node& node = *accompanied;
      for (const std::weak_ptr<Node>& weak : node.companions) {
        const NodeRef companion = weak.lock();
        if (!add_companion(companion, node.device) || companion->backward) continue;
        for (const std::weak_ptr<Node>& further : companion->companions) {
          const NodeRef other = further.lock();
          if (other && !(other->backward && node.backward)) add_companion(other, node.device);
        }
      }
    }
  }

  // Besides updates, these are the gradients that other pending work uses, such as a norm that will
  // be read after the step.
  void add_held_updates() {
    for (const int update : updates_) {
      if (is_held(visits_[update])) make_output(visits_[update]);
    }
    for (const Node* node : accompanied_) {
      Visit& visit = visit_of(*node);
      if (node->backward && node->users > visit.uses && is_held(visit)) make_output(visit);
    }
  }

  // The first computation of a held tensor is free, so that a named intermediate fuses away. Once
  // work is repeated under it, it is stored, which ends that repetition.
  void add_held_repeats() {
    if (!repeats_work_ || !pending_.loops.empty()) return;
    for (const Visit& visit : visits_) {
      if (visit.node->storage)
        largest_input_bytes_ = std::max(largest_input_bytes_, visit.node->bytes());
    }
    std::vector<Repeats> under(visits_.size());
    for (Visit& visit : visits_) {
      const Node& node = *visit.node;
      Repeats& own = under[node.marks.visit];
      if (node.storage) {
        (runtime::buffer_of(*node.storage).loan ? own.reads_blob : own.reads_data) = true;
        continue;
      }
      for (const NodeRef& operand : node.operands) {
        const Repeats& other = under[operand->marks.visit];
        // A held operand was left pending on purpose, and storing its users would not help.
        if (node.was_computed || !is_held(visit_of(*operand))) {
          own.depth = std::max(own.depth, other.depth);
        }
        own.reads_data |= other.reads_data;
        own.reads_blob |= other.reads_blob;
      }
      if (node.was_computed && ir::does_work(node.op) && node.op != Op::identity) ++own.depth;
      if (is_held(visit) && is_worth_storing(node, own)) {
        make_output(visit);
        pending_.stores_repeats = true;
      }
      if (visit.is_output) own = {.reads_data = true};
    }
  }

  Pending finish(bool will_run) && {
    will_run = will_run && pending_.claim == ir::Claim::none && pending_.loops.empty();
    for (Visit& visit : visits_ | std::views::reverse) {
      if (!visit.is_output && pending_.loops.empty()) note_fate(visit);
      if (will_run) visit.node->was_computed = true;
    }
    finish_key();
    return std::move(pending_);
  }

  Body finish_body(const NodeSet& dead_parameters) && {
    Body body;
    for (const Visit& visit : visits_) {
      if (is_input(*visit.node)) body.input_nodes.push_back(visit.node);
      if (visit.node->op == Op::scalar) body.scalar_nodes.push_back(visit.node);
      if (dead_parameters.contains(visit.node)) key_.mark_dead(visit.id);
    }
    finish_key();
    static_cast<Pending&>(body) = std::move(pending_);
    return body;
  }

 private:
  struct Visit {
    Node* node;
    const NodeRef* ref;  // Among some node's operands, unless it is an output.
    ir::Id id;
    int uses = 0;  // By the nodes of this walk.
    bool is_output = false;
    bool survives = false;   // A user may stay pending after the evaluation.
    bool is_viewed = false;  // A held tensor has the same elements, perhaps in another order.
  };

  Visit& visit_of(const Node& node) { return visits_[node.marks.visit]; }

  bool add_companion(const NodeRef& node, Device device) {
    if (!node || node->storage || node->device != device) return false;
    if (node->marks.walk == walk_ && visit_of(*node).is_output) return false;
    add_output(node);
    return true;
  }

  bool is_input(const Node& node) const {
    return node.storage || node.op == Op::input || node.op == Op::result ||
           (given_ != nullptr && given_->contains(&node));
  }

  void finish_key() {
    ir::PooledVector<ir::Id> outputs(pending_.outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = visit_of(*pending_.outputs[i]).id;
    pending_.key = std::move(key_).finish(outputs);
  }

  // By anything but an output, a tape or the nodes of this walk.
  static bool is_held(const Visit& visit) {
    return !visit.is_output && visit.ref->use_count() > visit.uses + visit.node->tape_uses();
  }

  void make_output(Visit& visit) {
    visit.is_output = true;
    pending_.outputs.push_back(*visit.ref);
  }

  // A constant, such as a mask, is often quicker to compute again than to read. So is a tensor far
  // larger than its inputs. Those are stored only when their history has grown long.
  bool is_worth_storing(const Node& node, const Repeats& repeats) const {
    constexpr int kLongHistory = 64;
    if (node.follows_memory || node.op == Op::expand || node.op == Op::unfold) return false;
    // A program may rewrite a blob, and count on a tensor that stayed pending to read it anew.
    if (node.was_computed && repeats.reads_blob) return false;
    const bool is_constant = node.was_computed && !repeats.reads_data;
    const bool is_cheap = !is_constant && is_cheap_to_keep(node, largest_input_bytes_);
    return repeats.depth >= (is_cheap ? 1 : kLongHistory);
  }

  void visit(const NodeRef& node) {
    if (node->was_computed && !node->storage) repeats_work_ = true;
    for (const NodeRef& operand : node->operands) ++visit_of(*operand).uses;
    node->marks.visit = static_cast<int>(visits_.size());
    if (node->op == Op::loop) {
      pending_.loops.push_back(node);
      return visits_.push_back({.node = node.get(), .ref = &node, .id = ir::kNone});
    }
    if (!node->companions.empty()) accompanied_.push_back(node.get());
    if (node->is_update && !node->storage) updates_.push_back(node->marks.visit);
    visits_.push_back({.node = node.get(), .ref = &node, .id = add_value(*node)});
  }

  // Its users come first. An output drops its operands, so only another handle keeps them alive.
  void note_fate(const Visit& visit) {
    const NodeRef& node = *visit.ref;
    // Here a tape counts too.
    const bool is_held = node.use_count() > visit.uses || visit.is_viewed;
    if (node->storage) {
      constexpr int kOwnReferences = 2;  // The node's, and that among the inputs.
      if (is_held || visit.survives || !is_spare(node->storage, kOwnReferences)) return;
      pending_.dead.push_back(node);
      key_.mark_dead(visit.id);
      return;
    }
    if (is_held && !node->follows_memory) {
      pending_.held.push_back({node, visit.id});
      key_.mark_held(visit.id);
      // A plan stores no view, but it may store what is viewed, such as a convolution's product.
      if (node->op == Op::reshape || node->op == Op::permute || node->op == Op::identity) {
        visit_of(*node->operands[0]).is_viewed = true;
      }
    }
    if (!is_held && !visit.survives) return;
    for (const NodeRef& operand : node->operands) visit_of(*operand).survives = true;
  }

  ir::Id add_value(const Node& node) {
    const auto next = [](const auto& list) { return static_cast<int>(list.size()); };
    if (is_input(node)) {
      const ir::Numbered input{next(pending_.inputs)};
      pending_.inputs.push_back(node.storage);
      if (node.was_flushed) ++pending_.flushed_inputs;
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
      pending_.checks.push_back({node.where, node.operands[0]->dtype, bounds.extent,
                                 !bounds.negatives_wrap, bounds.of_draws});
      return encode(node, node.op, bounds);
    }
    const bool renames = node.op == Op::identity && node.shape == node.operands[0]->shape;
    if (renames || node.op == Op::blob) return visit_of(*node.operands[0]).id;
    return encode(node, node.op, node.attributes);
  }

  ir::Id encode(const Node& node, Op op, const ir::Attributes& attributes) {
    const auto id_of = [this](const NodeRef& operand) { return visit_of(*operand).id; };
    pending_.sources.push_back(node.where);
    const std::span operands(node.operands.data(), op == Op::input ? 0 : node.operands.size());
    return key_.add(op, node, attributes, operands | std::views::transform(id_of),
                    node.backward && op != Op::input);
  }

  const NodeSet* given_;
  const uint64_t walk_ = new_walk();
  Pending pending_;
  ir::KeyWriter key_;
  bool repeats_work_ = false;
  int64_t largest_input_bytes_ = 0;
  ir::PooledVector<Visit> visits_;
  ir::PooledVector<const Node*> accompanied_;
  ir::PooledVector<int> updates_;  // Positions in visits_.
};

}  // namespace

Pending collect(std::span<const NodeRef> roots, Purpose purpose, const NodeSet* given) {
  Collector collector(given);
  for (const NodeRef& root : roots) collector.add_output(root);
  if (purpose != Purpose::roots_only) {
    collector.add_companions();
    collector.add_held_updates();
  }
  if (purpose == Purpose::explain || purpose == Purpose::evaluate) collector.add_held_repeats();
  const bool will_run = purpose == Purpose::evaluate || purpose == Purpose::evaluate_frugally;
  return std::move(collector).finish(will_run);
}

Body collect_body(std::span<const NodeRef> results, const NodeSet& dead_parameters) {
  Collector collector;
  for (const NodeRef& result : results) collector.add_output(result);
  return std::move(collector).finish_body(dead_parameters);
}

}  // namespace lazyfuse::frontend
