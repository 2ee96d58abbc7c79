#include "passes/functions/loops.h"

#include <algorithm>

#include "ir/record/indexing.h"
#include "passes/functions/loop_rules.h"
#include "passes/functions/replay.h"

namespace lazyfuse::passes {
namespace {

using ir::Loop;
using namespace ir::expr;

// Leaves out the sequences and constants that the body does not use, so that nothing keeps them.
void drop_unused(Loop& loop, Exprs& operands) {
  const std::vector<bool> needed = loop.needed_operands(std::vector<bool>(loop.results(), true));
  for (int i = loop.operands() - 1; i >= loop.carries; --i) {
    if (needed[i]) continue;
    if (loop.is_sequence(i)) --loop.sequences;
    loop.body.parameters.erase(loop.body.parameters.begin() + i);
    operands.erase(operands.begin() + i);
  }
}

Expr rows(const Expr& x, int64_t start, int64_t count) {
  Window window(x->shape);
  window.narrow(0, start, count);
  return slice(x, window);
}

// A step beyond an item's end could meet a bad index, or a loop that never ends. Where the body has
// either, such items take the arguments of one that goes on.
Batcheds for_live_items(const Loop& loop, Batcheds arguments) {
  const auto may_fail = [](const ir::Node& node) {
    return node.op == ir::Op::check_index || node.loop;
  };
  if (!contains(loop.body, may_fail)) return arguments;
  const Expr goes_on = arguments[0].x;
  const Expr own = positions(goes_on->shape, only(0), goes_on->device);
  const Expr last_live = reshape(reduce(ir::Op::max, where(goes_on, own, 0), only(0)), {});
  const Expr chosen = where(goes_on, own, last_live);
  for (auto& [x, is_stacked] : arguments) {
    if (is_stacked) x = gather(x, 0, spread_items(chosen, without_first(x->shape)));
  }
  return arguments;
}

// A batch of while loops runs until none goes on. Those that have ended keep their carries.
Batcheds batch_while(const Loop& loop, const Batcheds& operands, int64_t items) {
  const auto any = [](const Expr& tests) {
    return reshape(reduce(ir::Op::max, tests, only(0)), {});
  };
  Exprs firsts{any(operands[0].stack(items))};
  for (int i = 0; i < loop.carries; ++i) firsts.push_back(operands[i].stack(items));

  LoopBuilder all(*loop.body.scope, loop.form, firsts);
  Batcheds arguments;
  for (int i = 0; i < loop.operands(); ++i) {
    arguments.push_back(i < loop.carries ? Batched{all.parameters()[i + 1], true}
                                         : Batched{bring(operands[i].x), operands[i].is_stacked});
  }
  const Batcheds nexts = replay(loop.body, for_live_items(loop, arguments), items);
  Exprs results(1);
  for (int i = 0; i < loop.carries; ++i) {
    const Expr goes_on = spread_items(arguments[0].x, loop.body.parameters[i]->shape);
    results.push_back(where(goes_on, nexts[i].stack(items), arguments[i].x));
  }
  results[0] = any(results[1]);
  results = all.finish(results);

  Batcheds carries;
  for (int i = 0; i < loop.carries; ++i) carries.push_back({results[i + 1], true});
  return carries;
}

// One loop whose steps each serve the whole batch. A carry that the items share at first may
// differ after some steps; then the body is recorded again.
Batcheds batch_steps(const Loop& loop, Batcheds operands, const std::vector<bool>& is_listed,
                     int64_t items) {
  const bool is_while = loop.form.kind == Loop::Kind::while_loop;
  if (is_while && operands[0].is_stacked) return batch_while(loop, operands, items);
  Exprs firsts;
  Exprs sequences;
  for (int i = 0; i < loop.carries + loop.sequences; ++i) {
    const auto& [x, is_stacked] = operands[i];
    if (i < loop.carries) {
      firsts.push_back(x);
    } else {
      sequences.push_back(is_stacked && !is_listed[i] ? move_dim(x, 0, 1) : x);
    }
  }

  std::optional<LoopBuilder> all(std::in_place, *loop.body.scope, loop.form, firsts, sequences);
  Batcheds arguments = operands;
  for (size_t i = 0; i < arguments.size(); ++i) {
    arguments[i].x = i < all->parameters().size() ? all->parameters()[i] : bring(operands[i].x);
  }
  Batcheds found = replay(loop.body, arguments, items);

  std::vector<int> parted;
  for (int i = 0; i < loop.carries; ++i) {
    if (operands[i].is_stacked) found[i] = {found[i].stack(items), true};
    if (found[i].is_stacked && !operands[i].is_stacked) parted.push_back(i);
  }
  if (!parted.empty()) {
    all.reset();
    for (const int i : parted) operands[i] = {operands[i].stack(items), true};
    return batch_steps(loop, std::move(operands), is_listed, items);
  }

  Exprs results;
  for (const Batched& result : found) results.push_back(result.x);
  results = all->finish(results, loop.is_listed);
  for (int i = 0; i < loop.results(); ++i) {
    const bool moves = found[i].is_stacked && loop.is_stacked(i) && !loop.is_listed[i];
    found[i].x = moves ? move_dim(results[i], 1, 0) : results[i];
  }
  return found;
}

}  // namespace

LoopBuilder::LoopBuilder(const Scope& like, Loop::Form form, Exprs firsts, const Exprs& sequences)
    : loop_{
          .form = form,
          .carries = static_cast<int>(firsts.size()),
          .sequences = static_cast<int>(sequences.size()),
          .body = {std::make_shared<Scope>(like.transform, like.where, Scope::Keeps::derivatives)},
          .is_listed = {}},
      operands_(std::move(firsts)),
      inside_(std::in_place, loop_.body.scope.get()) {
  Function& body = loop_.body;
  for (const Expr& first : operands_) body.parameters.push_back(body.scope->parameter_like(first));
  for (const Expr& x : sequences) {
    body.parameters.push_back(body.scope->parameter(x->dtype, without_first(x->shape), x->device));
    operands_.push_back(x);
  }
}

Exprs LoopBuilder::finish(const Exprs& results, std::vector<bool> is_listed) {
  Function& body = loop_.body;
  for (const Expr& result : results) body.results.push_back(bring(result));
  inside_.reset();
  if (results.empty()) return {};

  loop_.is_listed = std::move(is_listed);
  loop_.is_listed.resize(results.size());
  for (const auto& [parameter, outside] : body.scope->captures()) {
    const Origin origin(parameter->where);
    body.parameters.push_back(parameter);
    operands_.push_back(bring(outside));
  }
  // There is no telling what a user's rule will read.
  if (!body.scope->tape().has_users_rule()) drop_unused(loop_, operands_);
  return run_loop(std::make_shared<const Loop>(std::move(loop_)), operands_);
}

// An outer scan keeps its carries, and each of its steps is an inner scan, which the gradient runs
// again. The steps that are left over follow in a scan of their own.
Exprs record_scan(const Scope& like, ScanStep step, const Exprs& firsts, const Exprs& sequences,
                  int64_t checkpoint_every) {
  const int64_t steps = sequences[0]->shape[0];
  if (checkpoint_every == 1 || checkpoint_every >= steps) {
    LoopBuilder scan(like, {Loop::Kind::scan, steps}, firsts, sequences);
    return scan.finish(step(scan.parameters()));
  }

  const auto carries = std::ssize(firsts);
  const int64_t chunks = steps / checkpoint_every;
  const int64_t covered = chunks * checkpoint_every;
  Exprs heads;
  Exprs tails;
  for (const Expr& x : sequences) {
    const Shape chunk = stacked(checkpoint_every, without_first(x->shape));
    heads.push_back(reshape(rows(x, 0, covered), stacked(chunks, chunk)));
    tails.push_back(rows(x, covered, steps - covered));
  }
  const auto inner_scan = [&](const Exprs& given) {
    return record_scan(like, step, {given.begin(), given.begin() + carries},
                       {given.begin() + carries, given.end()}, 1);
  };
  Exprs results = record_scan(like, inner_scan, firsts, heads, 1);
  for (auto i = carries; i < std::ssize(results); ++i) {
    const Shape each = without_first(without_first(results[i]->shape));
    results[i] = reshape(results[i], stacked(covered, each));
  }
  if (covered == steps) return results;

  Exprs rest = record_scan(like, step, {results.begin(), results.begin() + carries}, tails, 1);
  for (auto i = carries; i < std::ssize(rest); ++i) {
    rest[i] = record(ir::Op::concat, {&results[i], &rest[i]}, ir::Along{0});
  }
  return rest;
}

Batcheds run_batched(const std::shared_ptr<const Loop>& loop, const Batcheds& operands,
                     const std::vector<bool>& is_listed, std::optional<int64_t> items) {
  const bool has_users_rule = loop->body.scope->tape().has_users_rule();
  if (items && (has_users_rule || std::ranges::any_of(operands, &Batched::is_stacked))) {
    return batch_steps(*loop, operands, is_listed, *items);
  }
  Exprs shared;
  for (const Batched& operand : operands) shared.push_back(operand.x);
  Batcheds results;
  for (const Expr& result : run_loop(loop, shared)) results.push_back({result});
  return results;
}

}  // namespace lazyfuse::passes
