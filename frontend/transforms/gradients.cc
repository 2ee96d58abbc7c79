#include "lazyfuse/gradients.h"

#include <algorithm>
#include <utility>

#include "frontend/call.h"
#include "frontend/eval/flush.h"
#include "frontend/eval/tangents.h"
#include "frontend/eval/walk.h"
#include "frontend/transforms/leaves.h"
#include "ir/record/forward_tape.h"
#include "passes/autodiff/autodiff.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;
using detail::Leaf;
using detail::Leaves;

namespace {

using passes::Seed;
using Seeds = absl::InlinedVector<Seed, 2>;

// A user's tangent or cotangent for `x`, in its dtype.
Expr matching(const Call& call, const char* role, const std::string& path, const Tensor& given,
              const Expr& x) {
  const Expr direction = value_of(given);
  const char* of = path.empty() ? "" : " of ";
  call.require(direction->shape == x->shape, "the ", role, of, path, " has shape ",
               direction->shape, ", but needs ", x->shape);
  call.require(direction->device == x->device, "the ", role, of, path, " is on ", direction->device,
               ", but needs to be on ", x->device);
  return cast(direction, x->dtype);
}

Seeds seeds_for(const Call& call, const char* role, const Exprs& outputs, const Leaves& given) {
  Seeds seeds;
  for (size_t i = 0; i < given.size(); ++i) {
    seeds.push_back(
        {outputs[i], matching(call, role, given[i].path, *given[i].tensor, outputs[i])});
  }
  return seeds;
}

}  // namespace

namespace detail {

Trace::Trace(const char* op, Leaves inputs)
    : op_(op),
      inputs_(std::move(inputs)),
      tape_(std::allocate_shared<ir::Tape>(ir::Pooled<ir::Tape>())) {
  for (const Leaf& leaf : inputs_)
    *leaf.tensor = wrap(passes::watch(*tape_, value_of(*leaf.tensor)).node);
}

Trace::Trace(const char* op, Leaves inputs, const Leaves& tangents)
    : op_(op), inputs_(std::move(inputs)) {
  require_same_paths(op_, inputs_, tangents);
  const Seeds seeds = seeds_for(Call(op_), "tangent", nodes_of(inputs_), tangents);
  const auto tape = std::make_shared<ir::ForwardTape>();
  tape_ = tape;
  for (size_t i = 0; i < seeds.size(); ++i) {
    *inputs_[i].tensor = wrap(tape->watch(seeds[i].output, seeds[i].cotangent).node);
  }
}

Trace::~Trace() { tape_->close(); }

void Trace::differentiate(Tensor& value, const std::vector<Tensor*>& others) {
  Call call(op_, value.defined() ? node_of(value)->where : Here{});
  const Expr y = call.take(value);
  call.require(ir::is_float(y->dtype) && y->numel() == 1,
               "the function must return one float, not ", y);
  const Seed seed{y, literal(1, y)};
  Exprs gradients = passes::pull_back(*tape_, {&seed, 1}, nodes_of(inputs_), flush_if_large);

  // The caller gets nodes that nothing else refers to, so they live exactly while they are held.
  const Expr held_value = apply(Op::identity, y);
  for (Expr& gradient : gradients) {
    const Origin origin(gradient->where, /*backward=*/true);
    gradient = apply(Op::identity, gradient);
    gradient.node->companions.push_back(held_value.node);
    held_value.node->companions.push_back(gradient.node);
  }
  for (Tensor* other : others) {
    const Expr x{node_of(*other)};
    if (x->op == Op::blob || x->op == Op::input || !is_cheap_to_keep(*x.node, 0)) continue;
    const Origin origin(x->where);
    const Expr held = apply(Op::identity, x);
    held.node->companions.push_back(held_value.node);
    held_value.node->companions.push_back(held.node);
    *other = wrap(held.node);
  }
  value = wrap(held_value.node);
  rebind(inputs_, std::move(gradients));
}

void Trace::pull_back(const Leaves& outputs, const Leaves& cotangents) {
  require_same_paths(op_, outputs, cotangents);
  const Call call(op_);
  const Seeds seeds = seeds_for(call, "cotangent", nodes_of(outputs), cotangents);
  rebind(inputs_, passes::pull_back(*tape_, seeds, nodes_of(inputs_), flush_if_large));
}

void Trace::push_forward(const Leaves& outputs) {
  const Call call(op_);
  const Exprs values = nodes_of(outputs);
  Exprs tangents = static_cast<ir::ForwardTape&>(*tape_).finish(values, push_and_flush);
  for (size_t i = 0; i < values.size(); ++i) {
    if (!tangents[i].defined()) tangents[i] = zeros_like(values[i]);
  }
  rebind(outputs, std::move(tangents));
}

void attach_rule(const Leaves& inputs, const Leaves& outputs, CustomRule rule) {
  Step step{.operands = nodes_of(inputs), .is_users = true};
  for (const Leaf& output : outputs) {
    const Expr value = value_of(*output.tensor);
    const Origin origin(value->where);
    step.results.push_back(untraced_copy(value));
    *output.tensor = wrap(step.results.back().node);
  }
  if (outputs.empty() || std::ranges::none_of(step.operands, is_traced)) return;

  std::vector<std::string> paths;
  for (const Leaf& input : inputs) paths.push_back(input.path);
  step.rule = [paths = std::move(paths), rule = std::move(rule)](const Pullback& at) {
    const Call call("custom_vjp", at.y()->where);
    std::vector<Tensor> results;
    std::vector<Tensor> cotangents;
    for (size_t i = 0; i < at.cotangents.size(); ++i) {
      const Expr& y = at.step.results[i];
      const Expr& dy = at.cotangents[i];
      results.push_back(wrap(y.node));
      cotangents.push_back(wrap((dy.defined() ? broadcast(dy, y->shape) : zeros_like(y)).node));
    }
    const std::map<std::string, Tensor> returned = rule(results, cotangents);
    Exprs shares(paths.size());
    for (int i = 0; i < static_cast<int>(paths.size()); ++i) {
      const auto found = returned.find(paths[i]);
      call.require(found != returned.end() || !ir::is_float(at.x(i)->dtype),
                   "backward returned no gradient for the leaf \"", paths[i], '"');
      if (at.wants(i)) shares[i] = matching(call, "gradient", paths[i], found->second, at.x(i));
    }
    return shares;
  };
  note(std::move(step));
}

}  // namespace detail

Tensor detach(In x) {
  Call call("detach", x);
  return Call::finish(detach(call.take(x)));
}

Tensor clone(In x) {
  Call call("clone", x);
  return Call::finish(apply(Op::identity, call.take(x)));
}

}  // namespace lazyfuse
