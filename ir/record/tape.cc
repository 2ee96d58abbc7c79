#include "ir/record/tape.h"

#include <algorithm>

#include "ir/record/forward_tape.h"

namespace lazyfuse::ir {

namespace {

// A node that a tape knows as `x`, but which keeps no value alive.
expr::Expr outline_of(const expr::Expr& x) {
  const NodeRef outline = expr::make_node(x->op, x->dtype, x->shape, x->device);
  outline->attributes = x->attributes;
  outline->where = x->where;
  outline->tape_entries = x->tape_entries;
  return {outline};
}

}  // namespace

void count_references(const expr::Step& step, int change) {
  const auto count = [change](const expr::Expr& x) {
    x.node->taped.store(x->tape_uses() + change, std::memory_order_relaxed);
  };
  for (const expr::Expr& x : step.operands) count(x);
  for (const expr::Expr& y : step.results) count(y);
}

bool outline_assignment(expr::Step& step) {
  if (step.rule || step.results[0]->op != Op::assign_slice) return false;
  step.operands[0] = outline_of(step.operands[0]);
  step.results[0] = outline_of(step.results[0]);
  return true;
}

void Steps::add(expr::Step step) {
  constexpr size_t kFirstCapacity = 16;
  if (steps_.empty()) steps_.reserve(kFirstCapacity);
  count_references(step, 1);
  steps_.push_back(std::move(step));
}

void Steps::drop(size_t step) {
  if (steps_[step].results.empty()) return;
  count_references(steps_[step], -1);
  steps_[step] = {};
}

void Tape::enter(const expr::Step& step, int number) {
  int result = 0;
  for (const expr::Expr& y : step.results) {
    if (is_float(y->dtype)) {
      y.node->tape_entries.push_back({shared_from_this(), number, result, step.rule != nullptr});
    }
    ++result;
  }
}

void Tape::append(expr::Step step) {
  const std::lock_guard lock(mutex_);
  if (!is_open()) return;
  enter(step, static_cast<int>(steps_.size()));
  outline_assignment(step);
  if (step.is_users) has_users_rule_ = true;
  steps_.add(std::move(step));
}

expr::Step Tape::step(int index) const {
  const std::lock_guard lock(mutex_);
  return steps_[index];
}

Steps Tape::close() {
  const std::lock_guard lock(mutex_);
  open_.store(false, std::memory_order_relaxed);
  return std::move(steps_);
}

const TapeEntry* Tape::find(const expr::Expr& x) const {
  for (const TapeEntry& entry : x->tape_entries) {
    if (entry.tape.get() == this) return &entry;
  }
  return nullptr;
}

namespace expr {

// A 0-d operand took part in every element.
Expr Pullback::gather_for(const Expr& operand, Expr cotangent) const {
  if (!cotangent.defined() || operand.ndim() == y().ndim()) return cotangent;
  return reshape(sum(broadcast(cotangent, y()->shape), only(y().ndim()) - 1), {});
}

bool is_traced_backward(const Expr& x) {
  return std::ranges::any_of(x->tape_entries, [](const TapeEntry& entry) {
    return entry.tape->is_open() && !entry.tape->is_forward();
  });
}

void note(Step step) {
  absl::InlinedVector<Tape*, 4> backward;
  absl::InlinedVector<Tape*, 4> forward;
  for (const Expr& operand : step.operands) {
    for (const TapeEntry& entry : operand->tape_entries) {
      Tape* tape = entry.tape.get();
      auto& tapes = tape->is_forward() ? forward : backward;
      if (tape->is_open() && std::ranges::find(tapes, tape) == tapes.end()) tapes.push_back(tape);
    }
  }
  if (!forward.empty()) ForwardTape::append_to(forward, step);
  if (backward.empty()) return;
  for (size_t i = 1; i < backward.size(); ++i) backward[i]->append(step);
  backward.front()->append(std::move(step));
}

Expr untraced_copy(const Expr& x) {
  NodeRef node = make_node(Op::identity, x->dtype, x->shape, x->device);
  node->add_operand(x.node);
  return {std::move(node)};
}

Expr detach(const Expr& x) { return is_traced(x) ? untraced_copy(x) : x; }

Expr with_rule(const Expr& value, Exprs operands, Rule rule) {
  if (std::ranges::none_of(operands, is_traced)) return value;
  Expr result = untraced_copy(value);
  Step step{.operands = std::move(operands), .rule = std::move(rule)};
  step.results.push_back(result);
  note(std::move(step));
  return result;
}

}  // namespace expr
}  // namespace lazyfuse::ir
