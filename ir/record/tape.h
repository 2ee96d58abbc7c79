// What differentiation knows of the graph. A tape notes each float node that depends on its inputs,
// with its operands. Evaluation drops a node's own operands but never touches a tape, so it cannot
// change a gradient.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "ir/pool.h"
#include "ir/record/expr.h"

namespace lazyfuse::ir {
namespace expr {

struct Pullback;

// Gives each operand's cotangent, or nothing where that is zero or not wanted.
using Rule = std::function<Exprs(const Pullback&)>;

// How some results follow from some operands. An input of a trace has no operands.
struct Step {
  Exprs operands{};
  absl::InlinedVector<Expr, 1> results{};
  Rule rule{};            // Without one, the only result is a primitive, whose own rule applies.
  bool is_users = false;  // The rule is that of a custom_vjp, or of a loop with one inside.
};

}  // namespace expr

// Adds to Node::taped of each node of the step.
void count_references(const expr::Step& step, int change);

// A loop that fills a tensor would keep each version of it that is evaluated. So the step of an
// assignment gets stand-ins for its base and its result, which hold no value. True if it is one.
bool outline_assignment(expr::Step& step);

// The steps of a tape. It keeps Node::taped true for their nodes.
class Steps {
 public:
  Steps() = default;
  Steps(Steps&&) = default;
  ~Steps() {
    for (size_t step = 0; step < size(); ++step) drop(step);
  }

  size_t size() const { return steps_.size(); }
  const expr::Step& operator[](size_t step) const { return steps_[step]; }
  void add(expr::Step step);
  void drop(size_t step);  // Leaves an empty one.

 private:
  PooledVector<expr::Step> steps_;
};

class Tape : public std::enable_shared_from_this<Tape> {
 public:
  Tape() = default;
  virtual ~Tape() = default;

  // Whether it follows what this thread records.
  bool is_open() const {
    const bool is_paused = paused_.first <= rank_ && rank_ < paused_.second;
    return open_.load(std::memory_order_relaxed) && !is_paused;
  }
  bool is_forward() const { return rank_ != 0; }  // It is a ForwardTape.

  // Does nothing once the tape is closed. No other thread may know the step's results yet.
  void append(expr::Step step);

  // Ends the trace. A tape and its nodes keep each other alive until then.
  virtual Steps close();

  // Null if the node does not depend on this tape's inputs.
  const TapeEntry* find(const expr::Expr& x) const;

  // These two are for a tape that stays open.
  expr::Step step(int index) const;
  bool has_users_rule() const { return has_users_rule_; }

 protected:
  explicit Tape(uint64_t rank) : rank_(rank) {}

  void enter(const expr::Step& step, int number);  // Gives its results their entries.

  const uint64_t rank_ = 0;  // Forward tapes count from 1, so an inner one has a higher rank.
  static inline thread_local constinit std::pair<uint64_t, uint64_t> paused_{};  // Some ranks.

 private:
  mutable std::mutex mutex_;
  std::atomic<bool> has_users_rule_ = false;
  std::atomic<bool> open_ = true;
  Steps steps_;
};

// A new tape, which is closed at the latest when this ends.
class OwnedTape {
 public:
  OwnedTape() = default;
  OwnedTape(const OwnedTape&) = delete;
  OwnedTape& operator=(const OwnedTape&) = delete;
  ~OwnedTape() { tape_->close(); }

  Tape& operator*() const { return *tape_; }
  Tape* operator->() const { return tape_.get(); }

 private:
  std::shared_ptr<Tape> tape_ = std::make_shared<Tape>();
};

namespace expr {

// What a rule is given. A cotangent has its result's shape, or is 0-d and stands for that value in
// every element; so may those that the rule returns.
struct Pullback {
  const Tape& tape;
  const Step& step;
  absl::Span<const Expr> cotangents;  // Nothing for a result that is not used.

  const Expr& x(int operand = 0) const { return step.operands[operand]; }
  const Expr& y() const { return step.results[0]; }
  const Expr& dy() const { return cotangents[0]; }
  bool wants(int operand) const { return tape.find(x(operand)) != nullptr; }

  // Makes a rule for an elementwise step from `partial(operand)`, which gives that operand's
  // cotangent for each element of the result.
  template <class Partial>
  Exprs elementwise(Partial partial) const {
    Exprs result(step.operands.size());
    for (int operand = 0; operand < static_cast<int>(result.size()); ++operand) {
      if (wants(operand)) result[operand] = gather_for(x(operand), partial(operand));
    }
    return result;
  }

 private:
  Expr gather_for(const Expr& operand, Expr cotangent) const;
};

inline bool is_traced(const Expr& x) {
  for (const TapeEntry& entry : x->tape_entries) {
    if (entry.tape->is_open()) return true;
  }
  return false;
}

// Whether a trace follows it that will go backwards.
bool is_traced_backward(const Expr& x);

// Puts the step on each open tape that follows one of its operands.
void note(Step step);

// A new node of the same value that no trace follows.
Expr untraced_copy(const Expr& x);
// The same, but `x` itself if no trace follows that.
Expr detach(const Expr& x);

// The same value, with `rule` in place of the derivatives of the ops that computed it. What the
// rule records is differentiated like anything else, so it must use the traced operands.
Expr with_rule(const Expr& value, Exprs operands, Rule rule);

// The same for one operand, whose cotangent is `gradient(dy, x, y)`.
template <class Gradient>
Expr with_gradient(const Expr& value, const Expr& x, Gradient gradient) {
  if (!is_traced(x)) return value;
  return with_rule(value, {x}, [gradient = std::move(gradient)](const Pullback& at) {
    return Exprs{gradient(at.dy(), at.x(), at.y())};
  });
}

}  // namespace expr
}  // namespace lazyfuse::ir
