#include "passes/functions/jacobian.h"

#include <algorithm>
#include <vector>

#include "ir/record/loop.h"
#include "passes/functions/replay.h"

namespace lazyfuse::passes {
namespace {

using namespace ir::expr;

bool is_while_loop(const ir::Node& node) {
  return node.loop && node.loop->form.kind == ir::Loop::Kind::while_loop;
}

// The smaller batch is the cheaper. But only reverse mode takes a user's rule as it is written, and
// only forward mode passes a while loop.
bool goes_forward(const Function& function) {
  if (function.scope->tape().has_users_rule()) return false;
  return function.parameters[0]->numel() < function.results[0]->numel() ||
         contains(function, is_while_loop);
}

// A stack of tensors like `x`, each with a single 1.
Expr basis(const Expr& x) {
  const Shape square{x->numel(), x->numel()};
  const Expr ones = positions(square, only(0), x->device) == positions(square, only(1), x->device);
  return reshape(cast(ones, x->dtype), stacked(x->numel(), x->shape));
}

}  // namespace

Expr jacobian(const Function& function, Exprs arguments) {
  const Expr& x = function.parameters[0];
  const Expr& y = function.results[0];
  const bool is_forward = goes_forward(function);
  const Expr& seeded = is_forward ? x : y;

  const Scope& like = *function.scope;
  Function one{std::make_shared<Scope>(like.transform, like.where, Scope::Keeps::derivatives)};
  {
    const Scope::Entered inside(one.scope.get());
    const Expr seed = one.parameters.emplace_back(one.scope->parameter_like(seeded));
    std::ranges::transform(arguments, arguments.begin(), bring);
    Expr found;
    if (is_forward) {
      Exprs tangents(arguments.size());
      tangents[0] = seed;
      found = replay_forward(function, arguments, tangents).second[0];
    } else {
      std::vector<bool> wanted(arguments.size());
      wanted[0] = true;
      found = replay_backward(function, arguments, wanted, {seed})[0];
    }
    one.results.push_back(found.defined() ? cast(found, x->dtype) : cast(zeros_like(y), x->dtype));
  }

  const int64_t count = seeded->numel();
  const Expr all = replay(one, {{basis(seeded), true}}, count)[0].stack(count);
  if (!is_forward) return reshape(all, {y->numel(), x->numel()});
  return permute(reshape(all, {x->numel(), y->numel()}), {1, 0});
}

}  // namespace lazyfuse::passes
