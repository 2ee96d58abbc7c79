#include "frontend/eval/flush.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <ranges>
#include <utility>
#include <vector>

#include "frontend/eval/evaluate.h"
#include "frontend/eval/walk.h"
#include "frontend/inspect/log.h"
#include "frontend/settings.h"
#include "ir/record/loop.h"
#include "lazyfuse/error.h"
#include "runtime/turn.h"

namespace lazyfuse::frontend {
namespace {

using ir::Node;
using ir::NodeRef;

// Pending nodes are counted again after this much growth.
constexpr int kCountInterval = 256;

// The nodes that this thread has been given, and so may hold. Nothing else leads from a node to its
// users.
class Recent {
 public:
  // Null while the thread is ending, when a static destructor may still record.
  static Recent* of_thread() {
    thread_local constinit bool has_ended = false;
    struct Owner {
      ~Owner() { has_ended = true; }
      Recent recent;
    };
    if (has_ended) return nullptr;
    thread_local Owner owner;
    return &owner.recent;
  }

  void add(const NodeRef& node) {
    if (nodes_.size() == limit_) forget_finished();
    nodes_.push_back(node);
  }

  // A dead node's memory stays out of the pool until this lets it go. Those that were alive at an
  // earlier call are looked at again once they have doubled.
  void forget_latest_dead() {
    const bool looks_at_all = checked_ > 2 * survivors_ + kLeastLimit;
    const size_t first = looks_at_all ? 0 : std::min(checked_, nodes_.size());
    const auto latest = nodes_.begin() + static_cast<int64_t>(first);
    nodes_.erase(std::remove_if(latest, nodes_.end(), std::mem_fn(&std::weak_ptr<Node>::expired)),
                 nodes_.end());
    checked_ = nodes_.size();
    if (looks_at_all || checked_ < survivors_) survivors_ = checked_;
  }

  // Each of those that are alive, once. The caller holds ir::graph_mutex().
  std::vector<NodeRef> take() {
    std::vector<NodeRef> alive;
    const uint64_t walk = new_walk();
    for (const std::weak_ptr<Node>& weak : std::exchange(nodes_, {})) {
      NodeRef node = weak.lock();
      if (node && std::exchange(node->marks.walk, walk) != walk) alive.push_back(std::move(node));
    }
    return alive;
  }

 private:
  static constexpr size_t kLeastLimit = 64;

  // A loop may be given the same node again and again, so those that repeat go too.
  void forget_finished() {
    std::erase_if(nodes_, [](const std::weak_ptr<Node>& node) { return node.expired(); });
    if (2 * nodes_.size() > limit_) {
      std::unique_lock lock(ir::graph_mutex());
      const std::vector<NodeRef> alive = take();
      for (const NodeRef& node : alive) {
        if (!node->storage) nodes_.push_back(node);
      }
      lock.unlock();
    }
    limit_ = std::max(kLeastLimit, 2 * nodes_.size());
  }

  std::vector<std::weak_ptr<Node>> nodes_;
  size_t limit_ = kLeastLimit;
  size_t checked_ = 0;
  size_t survivors_ = 0;  // Of the last look at them all.
};

// A count of the pending nodes under some roots, which have its number in their marks.
struct Census {
  uint64_t walk = new_walk();
  uint32_t epoch = ir::current_epoch;
  int count = 0;
  int inputs = 0;
  int64_t largest_bytes = 0;  // Of an input.
  bool reads_blob = false;    // A program may count on that being read late.

  void add(const NodeRef& root);
  bool is_full() const;
};

// A loop reads few tensors, and its pieces soon repeat. A large model reads many, and a cut through
// it stores values that would have fused.
bool Census::is_full() const {
  constexpr int kNodesForInput = 64;
  constexpr int64_t kLargeBytes = 4 << 20;
  const int more = largest_bytes >= kLargeBytes ? kNodesForInput * inputs : 0;
  return count >= std::min(kFlushSize + more, kLargestFlushSize);
}

// It corrects the estimates of the nodes' growth and age.
void Census::add(const NodeRef& root) {
  const auto enter = [&](Node& node) {
    if (node.storage) largest_bytes = std::max(largest_bytes, node.bytes());
    reads_blob = reads_blob || node.follows_memory;
    if (count >= kLargestFlushSize || std::exchange(node.marks.walk, walk) == walk) return false;
    if (node.storage) {
      ++inputs;
      return false;
    }
    node.clear_growth();
    count += node.loop ? node.loop->size() : 1;
    return true;
  };
  post_order(root, enter, [](const NodeRef& node) {
    int age = 0;
    for (const NodeRef& operand : node->operands) {
      if (!operand->storage) age = std::max(age, node->age_through(*operand));
    }
    node->age = age;
  });
}

bool is_due(const NodeRef& root) {
  // Adding to the last count visits only the new nodes. It may be too high, but never too low.
  // But the inputs of work that has been evaluated since would raise the limit.
  thread_local Census census;
  if (root->age < kFlushAge && census.epoch == ir::current_epoch) {
    census.add(root);
    if (!census.is_full()) return false;
  }
  census = {};
  census.add(root);
  if (census.is_full()) return true;
  if (root->age < kFlushAge) return false;
  root->age = 0;
  return !census.reads_blob && is_cheap_to_keep(*root, census.largest_bytes);
}

// The values to store so that no held tensor needs the work under a root again. The caller holds
// ir::graph_mutex(), and one reference to each candidate.
class Frontier {
 public:
  Frontier(const NodeRef& root, const std::vector<NodeRef>& candidates) {
    walk(root, true);
    largest_bytes_ = std::max(largest_bytes_, root->bytes() / 4);
    for (const NodeRef& node : candidates) {
      if (node->device == root->device) walk(node, false);
    }
    for (const NodeRef& node : candidates) {
      const bool is_walked = node->marks.walk == walk_;
      if (node->storage || node == root) continue;
      if (is_walked && node.use_count() - 1 <= visit_of(*node).uses + node->tape_uses()) continue;
      if (is_walked && visit_of(*node).shares_work && !visit_of(*node).is_claimed) {
        visit_of(*node).is_needed = true;
      } else {
        unrelated.push_back(node);
      }
    }
    outputs.push_back(root);
    for (const Visit& visit : visits_ | std::views::reverse) choose(visit, *root);
  }

  std::vector<NodeRef> outputs;    // The root comes first.
  std::vector<NodeRef> unrelated;  // Held candidates that are of other work.

 private:
  struct Visit {
    const NodeRef* node;
    int uses = 0;
    bool shares_work = false;  // With the root.
    bool is_claimed = false;   // Another thread's evaluation may overwrite an input under it.
    bool is_needed = false;
  };

  Visit& visit_of(const Node& node) { return visits_[node.marks.visit]; }

  void walk(const NodeRef& start, bool is_root) {
    const auto enter = [&](Node& node) { return std::exchange(node.marks.walk, walk_) != walk_; };
    post_order(start, enter, [&](const NodeRef& node) {
      Visit visit{&node};
      visit.shares_work = is_root && ir::does_work(node->op) && !node->operands.empty();
      visit.is_claimed = node->claim != ir::Claim::none;
      for (const NodeRef& operand : node->operands) {
        visit.is_claimed |= visit_of(*operand).is_claimed;
        ++visit_of(*operand).uses;
        visit.shares_work |= visit_of(*operand).shares_work;
      }
      if (is_root && node->storage) largest_bytes_ = std::max(largest_bytes_, node->bytes());
      node->marks.visit = static_cast<int>(visits_.size());
      visits_.push_back(visit);
    });
  }

  // Users come first. A view that is no smaller than its operand leaves it to that, and so does a
  // value that is too large to keep. A loop stores its results whenever it runs.
  void choose(const Visit& visit, const Node& root) {
    const Node& node = **visit.node;
    if (!visit.is_needed || !visit.shares_work || &node == &root) return;
    const bool is_whole_view =
        ir::is_kind<ir::OpKind::view>(node.op) && node.numel() >= node.operands[0]->numel();
    const bool is_storable = !node.follows_memory && !ir::is_kind<ir::OpKind::control>(node.op);
    if (is_storable && !is_whole_view && is_cheap_to_keep(node, largest_bytes_)) {
      return outputs.push_back(*visit.node);
    }
    for (const NodeRef& operand : node.operands) visit_of(*operand).is_needed = true;
  }

  const uint64_t walk_ = new_walk();
  std::vector<Visit> visits_;
  int64_t largest_bytes_ = 0;  // Of an input. The root is stored anyway, so its like may be too.
};

// Empty unless one is due.
std::vector<NodeRef> choose_cut(const NodeRef& root, Recent* recent) {
  std::vector<NodeRef> candidates;  // Released after the mutex is, as is any node.
  std::unique_lock lock(ir::graph_mutex());
  if (!is_due(root)) return {};
  if (recent != nullptr) candidates = recent->take();
  Frontier frontier(root, candidates);
  lock.unlock();
  for (const NodeRef& node : frontier.unrelated) recent->add(node);
  return std::move(frontier.outputs);
}

}  // namespace

void flush_if_large(const NodeRef& node) {
  if (node->scope != 0) return;
  Recent* recent = Recent::of_thread();
  if (recent != nullptr) recent->add(node);
  if (node->growth() < kCountInterval && node->age < kFlushAge) return;
  if (runtime::is_captured(node->device)) return;
  std::vector<NodeRef> outputs = choose_cut(node, recent);
  if (outputs.empty()) return;

  if (switches().log) inspect::log_flush(node->where, std::ssize(outputs));
  const absl::Cleanup stay = [epoch = ir::current_epoch] { ir::current_epoch = epoch; };
  try {
    evaluate(outputs);
  } catch (const OutOfMemory&) {
    outputs.resize(1);  // The others only spare work.
    evaluate(outputs);
  }
  const std::scoped_lock lock(ir::graph_mutex());
  for (const NodeRef& output : outputs) output->was_flushed = true;
}

void begin_epoch() {
  static std::atomic<uint32_t> epochs = 0;
  ir::current_epoch = epochs.fetch_add(1, std::memory_order_relaxed) + 1;
  if (Recent* recent = Recent::of_thread()) recent->forget_latest_dead();
}

}  // namespace lazyfuse::frontend
