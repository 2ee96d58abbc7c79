#include "passes/functions/loop_rules.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "lazyfuse/error.h"
#include "passes/functions/loops.h"
#include "passes/functions/replay.h"

namespace lazyfuse::passes {
namespace {

using ir::Loop;
using namespace ir::expr;

// Takes the items of a list one after the other.
struct Queue {
  const Exprs& items;
  size_t next = 0;

  const Expr& pop() { return items[next++]; }
};

Expr or_zeros(const Expr& direction, const Expr& like) {
  return direction.defined() ? broadcast(direction, like->shape) : zeros_like(like);
}

// The arguments of a body: the first of another loop's parameters, and the constants.
Exprs arguments_of(const Loop& loop, const Exprs& operands, Queue& carries, Queue& slices) {
  Exprs arguments;
  for (int i = 0; i < loop.operands(); ++i) {
    if (i < loop.carries) {
      arguments.push_back(carries.pop());
    } else {
      arguments.push_back(loop.is_sequence(i) ? slices.pop() : bring(operands[i]));
    }
  }
  return arguments;
}

// ---- Reverse mode

// Which operands get a cotangent. A carry passes its own on from step to step, wanted or not.
std::vector<bool> flowing_operands(const Loop& loop, const Pullback& at) {
  std::vector<bool> is_used;
  for (const Expr& cotangent : at.cotangents) is_used.push_back(cotangent.defined());
  std::vector<bool> flows = loop.needed_operands(is_used);
  for (int i = 0; i < loop.operands(); ++i) {
    flows[i] = flows[i] && ir::is_float(at.x(i)->dtype) && (i < loop.carries || at.wants(i));
  }
  return flows;
}

// Runs the steps in the other order. Each computes its inner values again from its carries, which
// are the loop's last results. The cotangent of a constant is summed in a carry of its own.
Exprs backward_loop(const Loop& loop, const Pullback& at) {
  const std::vector<bool> flows = flowing_operands(loop, at);
  const bool is_scan = loop.form.kind == Loop::Kind::scan;
  const auto is_carried = [&](int i) { return flows[i] && is_scan && !loop.is_sequence(i); };
  if (std::ranges::count(flows, true) == 0) return {};

  Exprs firsts;
  for (int i = 0; i < loop.operands(); ++i) {
    if (!is_carried(i)) continue;
    const Expr& x = at.x(i);
    firsts.push_back(i < loop.carries ? or_zeros(at.cotangents[i], x)
                                      : literal(0, widened(x->dtype), x->device, x->shape));
  }
  Exprs sequences(at.step.results.end() - loop.carries, at.step.results.end());
  for (int i = 0; i < loop.sequences; ++i) sequences.push_back(at.x(loop.carries + i));
  const auto is_sliced = [&](int result) {
    const Expr& cotangent = at.cotangents[result];
    return loop.is_stacked(result) && cotangent.defined() && cotangent.ndim() > 0;
  };
  for (int i = 0; i < loop.results(); ++i) {
    if (is_sliced(i)) sequences.push_back(at.cotangents[i]);
  }

  LoopBuilder backward(*loop.body.scope, {loop.form.kind, loop.form.steps, !loop.form.reversed},
                       firsts, sequences);
  Queue carried{backward.parameters()};
  Queue sliced{backward.parameters(), firsts.size()};
  const Exprs arguments = arguments_of(loop, at.step.operands, sliced, sliced);
  Exprs cotangents(loop.results());
  for (int i = 0; i < loop.results(); ++i) {
    if (i < loop.carries) {
      if (flows[i]) cotangents[i] = carried.pop();
    } else if (at.cotangents[i].defined()) {
      cotangents[i] = is_sliced(i) ? sliced.pop() : bring(at.cotangents[i]);
    }
  }
  const Exprs shares = replay_backward(loop.body, arguments, flows, cotangents);

  Exprs results;
  std::vector<int> owners;  // The operand whose cotangent each result is.
  for (const bool carries_first : {true, false}) {
    for (int i = 0; i < loop.operands(); ++i) {
      if (!flows[i] || is_carried(i) != carries_first) continue;
      const bool is_sum = is_carried(i) && i >= loop.carries;
      results.push_back(is_sum ? carried.pop() + widen(shares[i]) : shares[i]);
      owners.push_back(i);
    }
  }
  results = backward.finish(results);

  Exprs found(loop.operands());
  for (size_t i = 0; i < owners.size(); ++i) {
    found[owners[i]] = cast(results[i], at.x(owners[i])->dtype);
  }
  return found;
}

// ---- Forward mode

// Runs the loop with a tangent beside each value that depends on one. A carry may gain one only
// after some steps; then the body is recorded again.
Exprs tangent_loop(const Loop& loop, const Exprs& operands, Exprs tangents) {
  Exprs firsts(operands.begin(), operands.begin() + loop.carries);
  Exprs sequences(operands.begin() + loop.carries,
                  operands.begin() + loop.carries + loop.sequences);
  for (int i = 0; i < loop.operands(); ++i) {
    if (!tangents[i].defined()) continue;
    tangents[i] = broadcast(tangents[i], operands[i]->shape);
    if (i < loop.carries) firsts.push_back(tangents[i]);
    if (loop.is_sequence(i)) sequences.push_back(tangents[i]);
  }

  std::optional<LoopBuilder> forward(std::in_place, *loop.body.scope, loop.form, firsts, sequences);
  Queue carried{forward->parameters()};
  Queue sliced{forward->parameters(), firsts.size()};
  const Exprs arguments = arguments_of(loop, operands, carried, sliced);
  Exprs directions(loop.operands());
  for (int i = 0; i < loop.operands(); ++i) {
    if (!tangents[i].defined()) continue;
    directions[i] = i < loop.carries      ? carried.pop()
                    : loop.is_sequence(i) ? sliced.pop()
                                          : bring(tangents[i]);
  }
  auto [values, found] = replay_forward(loop.body, arguments, directions);

  std::vector<int> gained;
  for (int i = 0; i < loop.carries; ++i) {
    if (tangents[i].defined()) found[i] = or_zeros(found[i], values[i]);
    if (found[i].defined() && !tangents[i].defined()) gained.push_back(i);
  }
  if (!gained.empty()) {
    forward.reset();
    for (const int i : gained) tangents[i] = zeros_like(operands[i]);
    return tangent_loop(loop, operands, std::move(tangents));
  }

  Exprs results(values.begin(), values.begin() + loop.carries);
  for (const Expr& tangent : found) {
    if (tangent.defined()) results.push_back(tangent);
  }
  if (std::ssize(results) == loop.carries) return found;
  results = forward->finish(results);
  Queue stacks{results, static_cast<size_t>(loop.carries)};
  for (Expr& tangent : found) {
    if (tangent.defined()) tangent = stacks.pop();
  }
  return found;
}

// `jvp` needs no values of these cotangents, only what pulling back through them gives. So they are
// zeros, whose rule is the tangent loop, and no step has to be kept.
Exprs stand_ins(const std::shared_ptr<const Loop>& loop, const Pullback& at) {
  Step step;
  std::vector<int> used;
  for (int i = 0; i < loop->results(); ++i) {
    if (!at.cotangents[i].defined()) continue;
    used.push_back(i);
    step.operands.push_back(at.cotangents[i]);
  }
  for (const Expr& operand : at.step.operands) {
    step.results.push_back(untraced_copy(zeros_like(operand)));
  }
  step.rule = [loop, operands = at.step.operands, used](const Pullback& back) {
    const Exprs found =
        tangent_loop(*loop, operands, {back.cotangents.begin(), back.cotangents.end()});
    Exprs shares(used.size());
    for (int i = 0; i < std::ssize(used); ++i) shares[i] = found[used[i]];
    return shares;
  };
  Exprs shares(step.results.size());
  for (int i = 0; i < std::ssize(shares); ++i) {
    if (at.wants(i)) shares[i] = step.results[i];
  }
  note(std::move(step));
  return shares;
}

Exprs loop_rule(const std::shared_ptr<const Loop>& loop, const Pullback& at) {
  if (at.tape.is_forward()) return stand_ins(loop, at);
  if (loop->form.kind != Loop::Kind::while_loop) return backward_loop(*loop, at);
  throw ArgumentError(absl::StrCat(
      "while_loop: no gradient passes back through a loop of unknown length; use scan, or give "
      "the loop a derivative with custom_vjp",
      at_line(loop->body.scope->where)));
}

// The same scan, which also lists the carries that each step starts from. They cost nothing unless
// a gradient still needs them when the scan runs.
std::shared_ptr<const Loop> with_carries_kept(Loop scan) {
  for (int i = 0; i < scan.carries; ++i) {
    scan.body.results.push_back(scan.body.parameters[i]);
    scan.is_listed.push_back(true);
  }
  return std::make_shared<const Loop>(std::move(scan));
}

}  // namespace

Exprs run_loop(std::shared_ptr<const Loop> loop, const Exprs& operands) {
  if (std::ranges::none_of(operands, is_traced)) return record_loop(std::move(loop), operands);
  const int count = loop->results();
  if (loop->form.kind == Loop::Kind::scan && std::ranges::any_of(operands, is_traced_backward)) {
    loop = with_carries_kept(*loop);
  }
  Exprs results = record_loop(loop, operands);
  note({.operands = operands,
        .results = {results.begin(), results.end()},
        .rule = [loop](const Pullback& at) { return loop_rule(loop, at); },
        .is_users = loop->body.scope->tape().has_users_rule()});
  results.resize(count);
  return results;
}

}  // namespace lazyfuse::passes
