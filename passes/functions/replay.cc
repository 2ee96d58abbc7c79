#include "passes/functions/replay.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "ir/record/forward_tape.h"
#include "passes/autodiff/autodiff.h"
#include "passes/functions/loops.h"

namespace lazyfuse::passes {
namespace {

using ir::Op;
using namespace ir::expr;

bool any_stacked(const Batcheds& values) {
  return std::ranges::any_of(values, &Batched::is_stacked);
}

// The twins that were made between two steps with rules. Each keeps those before it alive.
struct Twins {
  explicit Twins(std::shared_ptr<Twins> before = {}) : earlier(std::move(before)) {}
  ~Twins() {
    while (earlier.use_count() == 1) earlier = std::move(earlier->earlier);  // Without recursion.
  }

  std::shared_ptr<Twins> earlier;
  std::vector<Batched> own;
};

// Knows the twin of each node that it has replayed. A rule that it leaves on a tape keeps it, but
// only the twins before its step: a forward tape never forgets a step whose results are held.
class Replay : public std::enable_shared_from_this<Replay> {
 public:
  // Without `items`, nothing is stacked.
  Replay(std::shared_ptr<Scope> scope, std::optional<int64_t> items)
      : scope_(std::move(scope)), items_(items) {}

  // New twins come after those, and live at least as long as what this returns.
  auto resume(std::shared_ptr<Twins> earlier) {
    latest_ = std::make_shared<Twins>(std::move(earlier));
    return absl::Cleanup([this] { latest_.reset(); });
  }

  void bind(const Expr& original, Batched twin) {
    places_[original.node] = {latest_, latest_->own.size()};
    latest_->own.push_back(std::move(twin));
  }

  Batched twin_of(const Expr& root) {
    for (std::vector<Expr> stack{root}; !stack.empty();) {
      const Expr x = stack.back();
      const size_t waiting = stack.size();
      if (!has_twin(x.node)) {
        const Exprs needed = scope_->dependencies(x);
        for (const Expr& other : needed | std::views::reverse) {
          if (!has_twin(other.node)) stack.push_back(other);
        }
        if (stack.size() > waiting) continue;
        replay_node(x);
      }
      stack.pop_back();
    }
    return twin(root.node);
  }

 private:
  struct Place {
    std::weak_ptr<Twins> twins;
    size_t position = 0;
  };

  bool has_twin(const ir::NodeRef& node) const {
    const auto found = places_.find(node);
    return found != places_.end() && !found->second.twins.expired();
  }

  Batched twin(const ir::NodeRef& node) const {
    const auto& [twins, position] = places_.at(node);
    return twins.lock()->own[position];
  }

  Batcheds twins_of(const ir::NodeRefs& nodes) const {
    Batcheds twins;
    for (const ir::NodeRef& node : nodes) twins.push_back(twin(node));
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
    ir::NodeRef copy = make_node(x->op, x->dtype, x->shape, x->device);
    copy->attributes = x->attributes;
    copy->value = x->value;
    copy->storage = x->storage;
    return {std::move(copy)};
  }

  Batched primitive(const Expr& x) const {
    const Batcheds operands = twins_of(x->operands);
    if (x->op == Op::identity && x->shape == x->operands[0]->shape) {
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
    for (const Expr& result : original.results) values.push_back(twin(result->operands[0]));
    Step step{.is_users = original.is_users};
    // A user's rule need not be linear, so each item gets its own even where they share the value.
    bool is_stacked = any_stacked(values) || (original.is_users && items_);
    for (const Expr& operand : original.operands) {
      step.operands.push_back(twin(operand.node).x);
      is_stacked |= twin(operand.node).is_stacked;
    }
    if (std::ranges::none_of(step.operands, is_traced)) {
      for (size_t i = 0; i < values.size(); ++i) {
        bind(original.results[i], {detach(values[i].x), values[i].is_stacked});
      }
      return;
    }

    std::shared_ptr<Twins> earlier = std::exchange(latest_, std::make_shared<Twins>(latest_));
    for (size_t i = 0; i < values.size(); ++i) {
      step.results.push_back(
          untraced_copy(is_stacked ? values[i].stack(batch_size()) : values[i].x));
      bind(original.results[i], {step.results[i], is_stacked});
    }
    step.rule = [self = shared_from_this(), earlier = std::move(earlier),
                 original = std::move(original), is_stacked](const Pullback& at) {
      const auto resumed = self->resume(earlier);
      return self->pull_back(original, is_stacked, at);
    };
    note(std::move(step));
  }

  // A rule may hold any node of the function, so it runs on those, and what it records is replayed.
  Exprs pull_back(const Step& original, bool is_stacked, const Pullback& at) {
    for (size_t i = 0; i < original.results.size(); ++i) {
      const Expr& result = original.results[i];
      if (!has_twin(result.node)) bind(result, {at.step.results[i], is_stacked});
    }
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
    return twin(operand.node).is_stacked ? each : reshape(sum(each, only(0)), operand->shape);
  }

  int64_t batch_size() const { return items_.value_or(0); }

  std::shared_ptr<Scope> scope_;
  std::optional<int64_t> items_;
  absl::flat_hash_map<ir::NodeRef, Place> places_;
  std::shared_ptr<Twins> latest_;
};

Batcheds replay_all(const Function& function, const Batcheds& arguments,
                    std::optional<int64_t> items) {
  const auto replay = std::make_shared<Replay>(function.scope, items);
  const auto resumed = replay->resume(nullptr);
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
  const auto tape = std::make_shared<ir::ForwardTape>();
  const absl::Cleanup close = [&] { tape->close(); };
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!tangents[i].defined()) continue;
    arguments[i] = tape->watch(arguments[i], broadcast(tangents[i], arguments[i]->shape));
  }
  Exprs results = replay(function, arguments);
  Exprs found = tape->finish(results, push_forward);
  return {std::move(results), std::move(found)};
}

}  // namespace lazyfuse::passes
