#include "ir/record/forward_tape.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <atomic>
#include <limits>
#include <ranges>
#include <utility>

namespace lazyfuse::ir {

using expr::Expr;
using expr::Exprs;
using expr::Step;

namespace {

std::atomic<uint64_t> tapes_made = 0;

// By more than tapes, with a value, and so needs a tangent. Where a backward trace follows it, that
// keeps the history anyway. The caller holds graph_mutex().
bool is_held_value(const std::weak_ptr<Node>& weak) {
  const Expr x{weak.lock()};
  return x.defined() && x->storage && x.node.use_count() - 1 > x->tape_uses() &&
         !expr::is_traced_backward(x);
}

}  // namespace

// Nested tapes share it, so that they have one reference to each result between them.
struct ForwardTape::SharedStep : Step {
  explicit SharedStep(Step step) : Step(std::move(step)), is_outline(outline_assignment(*this)) {
    count_references(*this, 1);
  }
  SharedStep(const SharedStep&) = delete;
  SharedStep& operator=(const SharedStep&) = delete;
  ~SharedStep() { count_references(*this, -1); }

  const bool is_outline;
};

ForwardTape::ForwardTape() : Tape(++tapes_made), outer_(std::exchange(innermost_, this)) {}

ForwardTape::Record& ForwardTape::add(const Step& step) {
  check(count_ < std::numeric_limits<int>::max(), "jvp has followed 2^31 ops");
  enter(step, count_);
  Record& record = records_[count_++];
  for (const Expr& y : step.results) {
    if (is_float(y->dtype)) record.results.push_back(y.node);
  }
  return record;
}

void ForwardTape::count_users(const Step& step, int change) {
  for (const Expr& x : step.operands) {
    if (const TapeEntry* entry = find(x)) records_.at(entry->step).users += change;
  }
}

void ForwardTape::append_to(std::span<Tape* const> tapes, const Step& step) {
  const auto shared = std::make_shared<const SharedStep>(step);
  for (Tape* each : tapes) {
    auto& tape = static_cast<ForwardTape&>(*each);
    const std::scoped_lock lock(tape.records_mutex_);
    if (!tape.is_open()) continue;
    tape.count_users(step, 1);
    tape.add(step).step = shared;
  }
}

Expr ForwardTape::watch(const Expr& x, const Expr& tangent) {
  if (!is_float(x->dtype)) return x;
  Expr input = expr::apply(Op::identity, x);
  const std::scoped_lock lock(records_mutex_);
  add({.results = {input}}).tangents = {tangent};
  return input;
}

const ForwardTape::Record& ForwardTape::record(int number) const {
  const std::scoped_lock lock(records_mutex_);
  return records_.at(number);
}

// How often each step is needed on the way from the known tangents to those of the roots.
std::map<int, int> ForwardTape::count_uses(const std::vector<int>& roots) const {
  std::map<int, int> uses;
  for (std::vector<int> stack = roots; !stack.empty();) {
    const int number = stack.back();
    stack.pop_back();
    if (uses[number]++ > 0 || !record(number).step) continue;
    for (const Expr& x : record(number).step->operands) {
      if (const TapeEntry* entry = find(x)) stack.push_back(entry->step);
    }
  }
  return uses;
}

// Each tangent on the way is let go after its last use, or an evaluation would store it.
ForwardTape::Tangents ForwardTape::tangents_of(const std::vector<int>& roots, Push push) const {
  std::map<int, int> uses = count_uses(roots);
  Tangents found;
  const auto take = [&](const Expr& x) {
    const TapeEntry* entry = find(x);
    if (entry == nullptr) return Expr{};
    Expr tangent = found.at(entry->step)[entry->result];
    if (--uses.at(entry->step) == 0) found.erase(entry->step);
    return tangent;
  };
  for (const int number : std::views::keys(uses)) {
    const Record& each = record(number);
    if (!each.step) {
      found[number] = each.tangents;
      continue;
    }
    Exprs given;
    for (const Expr& x : each.step->operands) given.push_back(take(x));
    found[number] = push(*this, *each.step, given);
  }
  return found;
}

void ForwardTape::stop_following() {
  Tape::close();
  if (innermost_ == this) innermost_ = outer_;
}

Exprs ForwardTape::finish(const Exprs& outputs, Push push) {
  stop_following();
  std::vector<int> roots;
  for (const Expr& y : outputs) {
    if (const TapeEntry* entry = find(y)) roots.push_back(entry->step);
  }
  const Tangents found = tangents_of(roots, push);
  close();
  Exprs tangents;
  for (const Expr& y : outputs) {
    const TapeEntry* entry = find(y);
    tangents.push_back(entry != nullptr ? found.at(entry->step)[entry->result] : Expr{});
  }
  return tangents;
}

Steps ForwardTape::close() {
  stop_following();
  std::map<int, Record> dropped;  // Freed after the mutex is.
  const std::scoped_lock lock(records_mutex_);
  dropped.swap(records_);
  return {};
}

// A loop may keep a result of each turn, and looking at them all each time would be quadratic. So
// every second catch-up reaches twice as far, every fourth four times, and so on.
std::vector<int> ForwardTape::evaluated_steps() {
  constexpr int64_t kLeastReach = 64;
  const std::scoped_lock lock(graph_mutex(), records_mutex_);
  ++catch_ups_;
  const int added = count_ - std::exchange(count_caught_up_, count_);
  reach_ = (added + kLeastReach) * (catch_ups_ & -catch_ups_);

  std::vector<int> numbers;
  for (const auto& [number, each] : records_ | std::views::reverse | std::views::take(reach_)) {
    if (each.step && std::ranges::any_of(each.results, is_held_value)) numbers.push_back(number);
  }
  return numbers;
}

// Puts tangents in the place of their steps, and returns their nodes.
std::vector<NodeRef> ForwardTape::settle(Tangents tangents) {
  std::vector<NodeRef> nodes;
  for (auto& [number, of_step] : tangents) {
    for (const Expr& tangent : of_step) {
      if (tangent.defined()) nodes.push_back(tangent.node);
    }
    std::shared_ptr<const SharedStep> dropped;  // Freed after the mutex is.
    const std::scoped_lock lock(records_mutex_);
    Record& settled = records_.at(number);
    dropped = std::move(settled.step);
    count_users(*dropped, -1);
    settled.tangents = std::move(of_step);
  }
  return nodes;
}

bool ForwardTape::is_abandoned(const Record& record) {
  const int own = record.step && !record.step->is_outline ? 1 : 0;
  const auto is_held = [own](const std::weak_ptr<Node>& y) { return y.use_count() > own; };
  return record.users == 0 && std::ranges::none_of(record.results, is_held);
}

// The latest come first, since they hold the earlier ones. False if there is none.
bool ForwardTape::forget_abandoned() {
  bool has_forgotten = false;
  std::unique_lock lock(records_mutex_);
  auto later = records_.end();
  for (int64_t seen = 0; seen < reach_ && later != records_.begin(); ++seen) {
    const auto each = std::prev(later);
    if (!is_abandoned(each->second)) {
      later = each;
      continue;
    }
    if (each->second.step) count_users(*each->second.step, -1);
    auto dropped = records_.extract(each);
    has_forgotten = true;
    lock.unlock();
    dropped = {};  // A user's rule may own anything.
    lock.lock();
  }
  return has_forgotten;
}

// A tape must not follow the ops that compute its own tangents, or those of an outer tape. The
// outer tapes do follow them, so the innermost goes first.
void ForwardTape::catch_up(Push push, void (*evaluate)(std::span<const NodeRef>)) {
  const bool is_under_way = paused_.first != 0;
  if (innermost_ == nullptr || is_under_way) return;
  const absl::Cleanup resume = [] { paused_ = {}; };
  const auto forget_on_any_tape = [] {
    bool has_forgotten = false;
    for (ForwardTape* tape = innermost_; tape != nullptr; tape = tape->outer_) {
      has_forgotten |= tape->forget_abandoned();
    }
    return has_forgotten;
  };
  for (ForwardTape* tape = innermost_; tape != nullptr; tape = tape->outer_) {
    paused_ = {tape->rank_, innermost_->rank_ + 1};
    const std::vector<NodeRef> tangents =
        tape->settle(tape->tangents_of(tape->evaluated_steps(), push));
    // This comes first so that the evaluation may overwrite old tangents.
    while (forget_on_any_tape()) {
    }
    evaluate(tangents);
  }
}

}  // namespace lazyfuse::ir
