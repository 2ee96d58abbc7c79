#include "passes/functions/replay.h"

#include <algorithm>
#include <ranges>

#include "passes/autodiff/autodiff.h"
#include "passes/functions/loops.h"

namespace lazyfuse::passes {
namespace {

using ir::Op;
using namespace ir::expr;

bool any_stacked(const Batcheds& values) {
  return std::ranges::any_of(values, &Batched::is_stacked);
}

// Knows the twin of each node that it has replayed. The rules that it leaves on tapes keep it.
class Replay : public std::enable_shared_from_this<Replay> {
 public:
  // Without `items`, nothing is stacked.
  Replay(std::shared_ptr<Scope> scope, std::optional<int64_t> items)
      : scope_(std::move(scope)), items_(items) {}

  void bind(const Expr& original, Batched twin) { twins_[original.node] = std::move(twin); }

  Batched twin_of(const Expr& root) {
    for (std::vector<Expr> stack{root}; !stack.empty();) {
      const Expr x = stack.back();
      const size_t waiting = stack.size();
      if (!twins_.contains(x.node)) {
        const Exprs needed = scope_->dependencies(x);
        for (const Expr& other : needed | std::views::reverse) {
          if (!twins_.contains(other.node)) stack.push_back(other);
        }
        if (stack.size() > waiting) continue;
        replay_node(x);
      }
      stack.pop_back();
    }
    return twins_.at(root.node);
  }

 private:
  Batcheds twins_of(const ir::NodeRefs& nodes) const {
    Batcheds twins;
    for (const ir::NodeRef& node : nodes) twins.push_back(twins_.at(node));
    return twins;
  }

  void replay_node(const Expr& x) {
    const Origin origin(x->where, x->backward);
    if (std::optional<Step> step = scope_->custom_step(x)) return replay_custom(*std::move(step));
    if (x->op == Op::loop) return replay_loop(x);
    bind(x, x->operands.empty() ? Batched{source(x)} : primitive(x));
  }

  Expr source(const Expr& x) const {
    if (x->op == Op::input && !x->storage) return bring(scope_->outside_of(*x.node));
    ir::NodeRef twin = make_node(x->op, x->dtype, x->shape, x->device);
    twin->attributes = x->attributes;
    twin->value = x->value;
    twin->storage = x->storage;
    return {std::move(twin)};
  }

  Batched primitive(const Expr& x) const {
    const Batcheds operands = twins_of(x->operands);
    if (x->op == Op::identity) {
      // One that the scope's tape does not follow is a `detach`.
      const auto& [same, is_stacked] = operands[0];
      return {scope_->tape().find(x) != nullptr ? same : detach(same), is_stacked};
    }
    if (any_stacked(operands)) return {batch_primitive(*x.node, operands, batch_size()), true};
    absl::InlinedVector<const Expr*, 3> pointers;
    for (const Batched& operand : operands) pointers.push_back(&operand.x);
    return {record(x->op, x->dtype, x->shape, pointers, x->attributes)};
  }

  void replay_loop(const Expr& x) {
    const Batcheds operands = twins_of(x->operands);
    std::vector<bool> is_listed;
    for (const ir::NodeRef& operand : x->operands) is_listed.push_back(operand->is_listed);
    const Batcheds results = run_batched(x->loop, operands, is_listed, items_);
    for (size_t i = 0; i < x->companions.size(); ++i) {
      if (const ir::NodeRef result = x->companions[i].lock()) bind({result}, results[i]);
    }
    bind(x, {});
  }

  void replay_custom(Step original) {
    Batcheds values;
    for (const Expr& result : original.results) values.push_back(twins_.at(result->operands[0]));
    Step step{.is_users = original.is_users};
    // A user's rule need not be linear, so each item gets its own even where they share the value.
    bool is_stacked = any_stacked(values) || (original.is_users && items_);
    for (const Expr& operand : original.operands) {
      step.operands.push_back(twins_.at(operand.node).x);
      is_stacked |= twins_.at(operand.node).is_stacked;
    }
    if (std::ranges::none_of(step.operands, is_traced)) {
      for (size_t i = 0; i < values.size(); ++i) {
        bind(original.results[i], {detach(values[i].x), values[i].is_stacked});
      }
      return;
    }

    for (size_t i = 0; i < values.size(); ++i) {
      step.results.push_back(
          untraced_copy(is_stacked ? values[i].stack(batch_size()) : values[i].x));
      bind(original.results[i], {step.results[i], is_stacked});
    }
    step.rule = [self = shared_from_this(), original = std::move(original), is_stacked](
                    const Pullback& at) { return self->pull_back(original, is_stacked, at); };
    note(std::move(step));
  }

  // A rule may hold any node of the function, so it runs on those, and what it records is replayed.
  Exprs pull_back(const Step& original, bool is_stacked, const Pullback& at) {
    Exprs shares;
    {
      const Scope::Entered inside(scope_.get());
      Exprs cotangents(at.cotangents.size());
      for (size_t i = 0; i < cotangents.size(); ++i) {
        const Expr& given = at.cotangents[i];
        if (!given.defined()) continue;
        const Shape shape = given.ndim() == 0 ? Shape{} : original.results[i]->shape;
        cotangents[i] = scope_->parameter(given->dtype, shape, given->device);
        bind(cotangents[i], {given, is_stacked && given.ndim() > 0});
      }
      shares = original.rule({scope_->tape(), original, cotangents});
    }
    for (int i = 0; i < std::ssize(shares); ++i) {
      if (!shares[i].defined()) continue;
      shares[i] =
          at.wants(i) ? gather_share(twin_of(shares[i]), original.operands[i], is_stacked) : Expr{};
    }
    return shares;
  }

  // The cotangent of an operand's twin, from that of each item.
  Expr gather_share(const Batched& share, const Expr& operand, bool is_stacked) const {
    if (!is_stacked) return share.x;
    const Expr each = spread_items(share.stack(batch_size()), operand->shape);
    return twins_.at(operand.node).is_stacked ? each : reshape(sum(each, only(0)), operand->shape);
  }

  int64_t batch_size() const { return items_.value_or(0); }

  std::shared_ptr<Scope> scope_;
  std::optional<int64_t> items_;
  absl::flat_hash_map<ir::NodeRef, Batched> twins_;
};

Batcheds replay_all(const Function& function, const Batcheds& arguments,
                    std::optional<int64_t> items) {
  const auto replay = std::make_shared<Replay>(function.scope, items);
  for (size_t i = 0; i < arguments.size(); ++i) replay->bind(function.parameters[i], arguments[i]);
  Batcheds results;
  for (const Expr& result : function.results) results.push_back(replay->twin_of(result));
  return results;
}

void ignore(const ir::NodeRef& /*node*/) {}

}  // namespace

Exprs replay(const Function& function, const Exprs& arguments) {
  Batcheds shared;
  for (const Expr& argument : arguments) shared.push_back({argument});
  Exprs results;
  for (Batched& result : replay_all(function, shared, {})) results.push_back(std::move(result.x));
  return results;
}

Batcheds replay(const Function& function, const Batcheds& arguments, int64_t items) {
  return replay_all(function, arguments, items);
}

bool captures_traced(const Function& function) {
  return std::ranges::any_of(function.scope->captures(), [](const Scope::Capture& capture) {
    const Origin origin(capture.parameter->where);
    return is_traced(bring(capture.outside));
  });
}

Exprs replay_backward(const Function& function, Exprs arguments, const std::vector<bool>& wanted,
                      const Exprs& cotangents) {
  const ir::OwnedTape tape;
  Exprs inputs;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (wanted[i]) inputs.push_back(arguments[i] = watch(*tape, arguments[i]));
  }
  const Exprs results = replay(function, arguments);
  std::vector<Seed> seeds;
  seeds.reserve(results.size());
  for (size_t i = 0; i < results.size(); ++i) seeds.push_back({results[i], cotangents[i]});

  const Exprs found = pull_back(*tape, seeds, inputs, ignore);
  Exprs shares(arguments.size());
  for (size_t i = 0, next = 0; i < shares.size(); ++i) {
    if (wanted[i]) shares[i] = found[next++];
  }
  return shares;
}

std::pair<Exprs, Exprs> replay_forward(const Function& function, Exprs arguments,
                                       const Exprs& tangents) {
  const ir::OwnedTape tape;
  Exprs inputs;
  Exprs directions;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!tangents[i].defined()) continue;
    inputs.push_back(arguments[i] = watch(*tape, arguments[i]));
    directions.push_back(tangents[i]);
  }
  Exprs results = replay(function, arguments);
  Exprs found = push_forward(*tape, results, inputs, directions, ignore);
  for (size_t i = 0; i < results.size(); ++i) {
    if (tape->find(results[i]) == nullptr) found[i] = {};
  }
  return {std::move(results), std::move(found)};
}

}  // namespace lazyfuse::passes
