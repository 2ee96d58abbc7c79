#include "lazyfuse/optimizers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "frontend/call.h"
#include "frontend/eval/evaluate.h"
#include "frontend/eval/host_data.h"
#include "frontend/recording.h"
#include "lazyfuse/creation.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;
using detail::Leaves;

namespace {

using State = std::map<std::string, Tensor>;

// A tensor's value before an update, to put back if that fails. A handle would stop the evaluation
// from writing over it. So there is none where the new value keeps it alive, by reading it.
class FormerValue {
 public:
  FormerValue(const Tensor& tensor, const Expr& next, bool may_be_overwritten)
      : node_(Access::node(tensor)) {
    const ir::NodeRef& node = Access::node(tensor);
    const bool is_read = node && !is_blob(*node) && node->device == next->device && next.ndim() > 0;
    if (!is_read || !may_be_overwritten) kept_ = node;
  }

  Tensor get() const { return wrap(node_.lock()); }  // Empty if there was none.

 private:
  std::weak_ptr<ir::Node> node_;
  ir::NodeRef kept_;
};

void require_rate(const Call& call, const char* name, double value) {
  call.require(value >= 0 && std::isfinite(value), name, " must be finite and not negative, not ",
               value);
}

void check(const Call& call, const SgdOptions& options) {
  require_rate(call, "lr", options.lr);
  require_rate(call, "momentum", options.momentum);
  require_rate(call, "weight_decay", options.weight_decay);
}

void check(const Call& call, const AdamWOptions& options) {
  require_rate(call, "lr", options.lr);
  require_rate(call, "eps", options.eps);
  require_rate(call, "weight_decay", options.weight_decay);
  for (const double beta : {options.beta1, options.beta2}) {
    call.require(beta >= 0 && beta < 1, "beta1 and beta2 must be in [0, 1), not ", beta);
  }
}

auto options_of(const Call& call, const auto& optimizer, const std::string& path) {
  auto options = optimizer.options;
  if (optimizer.adjust) optimizer.adjust(path, options);
  check(call, options);
  return options;
}

// One step of an optimiser. If it throws, everything is as it was.
template <class Optimizer>
class Update {
 public:
  using Kind = std::pair<int64_t, int64_t>;

  Update(const char* op, const Optimizer& optimizer)
      : op_(op), call_(op), optimizer_(optimizer), argument_(Recording::argument_for(&optimizer)) {
    check(call_, optimizer.options);
    if (!argument_)
      require_local(Access::birth(optimizer), "step an optimiser",
                    "; only compile can, if its function takes that by mutable reference");
  }

  // The optimiser as it was when a compiled function was called with it.
  const Optimizer& at_start() const {
    return argument_ ? *static_cast<const Optimizer*>(argument_->original) : optimizer_;
  }

  // Notes `formula(parameter, gradient)` as the new value of each float parameter.
  void each(const Leaves& parameters, const Leaves& gradients, auto formula) {
    detail::require_same_paths(op_, parameters, gradients);
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Expr given = value_of(*parameters[i].tensor);
      const Expr gradient = value_of(*gradients[i].tensor);
      path_ = &parameters[i].path;
      call_.require(gradient->shape == given->shape && gradient->device == given->device,
                    "the parameter \"", *path_, "\" is ", given, " on ", given->device,
                    ", but its gradient is ", gradient, " on ", gradient->device);
      if (!ir::is_float(given->dtype)) continue;
      parameter_ = widen(given);
      const Expr next = formula(parameter_, cast(gradient, parameter_->dtype));
      changes_.push_back({parameters[i].tensor, nullptr, path_, cast(next, given->dtype)});
    }
    parameter_ = {};
  }

  // The numbers that `formula(at_start)` gives, which each replay of a compiled function asks for
  // again. Unless they are adjusted, parameters of one `kind` share the nodes, so a kernel over
  // many of them takes them once.
  template <size_t Count>
  std::array<Expr, Count> numbers(Kind kind, auto formula) {
    Exprs& nodes = numbers_[{kind, parameter_->dtype, parameter_->device.is_cuda(),
                             parameter_->device.index(), optimizer_.adjust ? path_ : nullptr}];
    if (nodes.empty()) {
      const std::array<double, Count> values =
          formula(options_of(call_, optimizer_, *path_), at_start());
      for (const double value : values) nodes.push_back(scalar(value, parameter_));
      const auto again = [op = op_, path = *path_, formula](const void* given) {
        const auto& optimizer = *static_cast<const Optimizer*>(given);
        const std::array<double, Count> now =
            formula(options_of(Call(op), optimizer, path), optimizer);
        return Recording::Doubles(now.begin(), now.end());
      };
      if (argument_) {
        Recording& recording = *Recording::current();
        recording.numbers.push_back({argument_->position, again, nodes});
        if (optimizer_.options != at_start().options) recording.sets_options = true;
      }
    }
    std::array<Expr, Count> result;
    std::ranges::copy(nodes, result.begin());
    return result;
  }

  // Notes `formula(old)` as the current parameter's entry in `state`, which starts as zeros.
  Expr advance(State& state, auto formula) {
    const auto found = state.find(*path_);
    Expr old = found == state.end() ? zeros_like(parameter_) : value_of(found->second);
    call_.require(old->shape == parameter_->shape, "the parameter \"", *path_, "\" has shape ",
                  parameter_->shape, ", but its state has ", old->shape);
    Expr next = formula(cast(copy_to(old, parameter_->device), parameter_->dtype));
    changes_.push_back({nullptr, &state, path_, next});
    return next;
  }

  // Rebinds first, so that the evaluation may reuse the old values' memory.
  void commit() {
    std::vector<ir::NodeRef> nodes;
    std::vector<FormerValue> formers;
    nodes.reserve(changes_.size());
    formers.reserve(changes_.size());
    // With several devices, one may fail after another has finished.
    const bool is_one_plan = std::ranges::all_of(changes_, [&](const Change& change) {
      return change.value->device == changes_[0].value->device;
    });
    for (const Change& change : changes_) {
      Tensor& tensor = change.tensor();
      formers.emplace_back(tensor, change.value, is_one_plan);
      tensor = wrap(change.value.node);
      nodes.push_back(change.value.node);
    }
    try {
      evaluate(nodes);
    } catch (...) {
      for (size_t i = changes_.size(); i-- > 0;) changes_[i].undo(formers[i].get());
      throw;
    }
  }

  const std::string& path() const { return *path_; }

 private:
  // Of a parameter, or else of an entry of some state.
  struct Change {
    Tensor* parameter;
    State* state;
    const std::string* path;
    Expr value;

    Tensor& tensor() const { return parameter != nullptr ? *parameter : (*state)[*path]; }
    void undo(const Tensor& former) const {
      tensor() = former;
      if (!former.defined()) state->erase(*path);
    }
  };

  const char* op_;
  Call call_;
  const Optimizer& optimizer_;
  std::optional<Recording::Optimizer> argument_;
  const std::string* path_ = nullptr;  // These two are of the parameter that `each` is at.
  Expr parameter_;
  std::map<std::tuple<Kind, DType, bool, int, const std::string*>, Exprs> numbers_;
  std::vector<Change> changes_;
};

void save_under(const std::string& prefix, const State& part, State& whole) {
  for (const auto& [path, tensor] : part) whole.emplace(prefix + path, tensor);
}

// Moves the entries whose keys have the prefix out of `whole`.
State take_under(std::string_view prefix, State& whole) {
  State part;
  std::erase_if(whole, [&](const auto& entry) {
    const auto& [key, tensor] = entry;
    if (!key.starts_with(prefix)) return false;
    part.emplace(key.substr(prefix.size()), tensor);
    return true;
  });
  return part;
}

State take_floats_under(const Call& call, std::string_view prefix, State& whole) {
  State part = take_under(prefix, whole);
  for (const auto& [path, tensor] : part) {
    call.require(tensor.defined() && ir::is_float(tensor.dtype()), '"', prefix, path,
                 "\" must be floats");
  }
  return part;
}

Tensor saved_count(int64_t steps) { return tensor(steps, {.device = Device::cpu()}); }

int64_t loaded_count(const Call& call, const std::string& key, const Tensor& count) {
  call.require(count.defined() && count.numel() == 1 && ir::is_integer(count.dtype()), '"', key,
               "\" must be one integer");
  const auto steps = count.item<int64_t>();
  call.require(steps >= 0 && steps <= kMaxElements, '"', key, "\" cannot be ", steps);
  return steps;
}

void require_none_left(const Call& call, const State& rest) {
  if (!rest.empty()) call.fail('"', rest.begin()->first, "\" is no part of this optimiser's state");
}

}  // namespace

// As in PyTorch, a small number keeps the divisor from 0.
Tensor detail::clip_grad_norm(const Leaves& gradients, double limit, Here where) {
  Call call("clip_grad_norm", where);
  call.require(limit >= 0, "the limit must not be negative, but is ", limit);
  const auto is_float = [](const Leaf& leaf) { return ir::is_float(leaf.tensor->dtype()); };
  std::vector<Expr> squares;
  DType dtype = float32;
  for (const Leaf& leaf : gradients | std::views::filter(is_float)) {
    const Expr x = widen(call.take(*leaf.tensor));
    squares.push_back(reshape(sum(x * x, only(x.ndim()) - 1), {}));
    dtype = call.promote(dtype, x->dtype);
  }
  Expr total = literal(0, dtype, call.device());
  for (const Expr& square : squares) total = total + cast(square, dtype);
  const Expr norm = sqrt(total);
  const Expr scale = min(scalar(limit, norm) / (norm + 1e-6), 1);
  for (const Leaf& leaf : gradients | std::views::filter(is_float)) {
    const Expr x = call.take(*leaf.tensor);
    *leaf.tensor = Call::finish(cast(widen(x) * cast(scale, widened(x->dtype)), x->dtype));
  }
  return Call::finish(norm);
}

Sgd::Sgd(SgdOptions initial) : options(initial) { check(Call("Sgd"), options); }

void Sgd::update(const Leaves& parameters, const Leaves& gradients) {
  Update step("Sgd::step", *this);
  step.each(parameters, gradients, [&](const Expr& parameter, const Expr& gradient) {
    const auto numbers = step.numbers<3>({}, [](const SgdOptions& now, const Sgd& /*at_start*/) {
      return std::array{now.lr, now.momentum, now.weight_decay};
    });
    const auto& [rate, momentum, decay] = numbers;
    // Without decay, an infinite parameter must not count, even times 0.
    Expr direction = where(decay == 0, gradient, gradient + parameter * decay);
    if (options.momentum != 0 || adjust) {
      direction = step.advance(
          velocities_, [&](const Expr& velocity) { return velocity * momentum + direction; });
    }
    return parameter - direction * rate;
  });
  step.commit();
}

State Sgd::state() const {
  State whole;
  save_under("velocity.", velocities_, whole);
  return whole;
}

void Sgd::load_state(const State& state) {
  const Call call("Sgd::load_state");
  require_local(birth_, "load the state of an optimiser");
  State rest = state;
  State velocities = take_floats_under(call, "velocity.", rest);
  require_none_left(call, rest);
  velocities_ = std::move(velocities);
}

AdamW::AdamW(AdamWOptions initial) : options(initial) { check(Call("AdamW"), options); }

int64_t AdamW::steps_of(const std::string& path) const {
  const auto found = steps_of_leaves_.find(path);
  return found == steps_of_leaves_.end() ? 0 : found->second;
}

void AdamW::update(const Leaves& parameters, const Leaves& gradients) {
  Update step("AdamW::step", *this);
  step.each(parameters, gradients, [&](const Expr& parameter, const Expr& gradient) {
    // A compiled function may take several steps.
    const int64_t before = step.at_start().steps_of(step.path());
    const int64_t ahead = steps_of(step.path()) + 1 - before;
    const auto formula = [path = step.path(), ahead](const AdamWOptions& now, const AdamW& start) {
      // The running means start at 0, and the last two numbers undo that.
      const int64_t steps = start.steps_of(path) + ahead;
      return std::array{now.beta1,
                        1 - now.beta1,
                        now.beta2,
                        1 - now.beta2,
                        now.eps,
                        1 - now.lr * now.weight_decay,
                        now.lr / (1 - std::pow(now.beta1, steps)),
                        1 / std::sqrt(1 - std::pow(now.beta2, steps))};
    };
    const auto [beta1, fresh1, beta2, fresh2, eps, kept, rate, unbias] =
        step.numbers<8>({before, ahead}, formula);

    const Expr mean =
        step.advance(means_, [&](const Expr& old) { return old * beta1 + gradient * fresh1; });
    const Expr square = step.advance(
        squares_, [&](const Expr& old) { return old * beta2 + gradient * fresh2 * gradient; });
    return parameter * kept - mean / (sqrt(square) * unbias + eps) * rate;
  });
  step.commit();

  ++steps_;
  for (const detail::Leaf& leaf : parameters) {
    if (ir::is_float(leaf.tensor->dtype())) ++steps_of_leaves_[leaf.path];
  }
}

State AdamW::state() const {
  require_local(birth_, "save the state of an optimiser");
  State whole{{"steps", saved_count(steps_)}};
  for (const auto& [path, steps] : steps_of_leaves_) {
    if (steps != steps_) whole.emplace("steps." + path, saved_count(steps));
  }
  save_under("mean.", means_, whole);
  save_under("square.", squares_, whole);
  return whole;
}

void AdamW::load_state(const State& state) {
  const Call call("AdamW::load_state");
  require_local(birth_, "load the state of an optimiser");
  State rest = state;
  State means = take_floats_under(call, "mean.", rest);
  State squares = take_floats_under(call, "square.", rest);
  const State own_counts = take_under("steps.", rest);
  const Tensor count = rest["steps"];
  rest.erase("steps");
  require_none_left(call, rest);
  const int64_t steps = loaded_count(call, "steps", count);
  detail::require_same_paths("AdamW::load_state", detail::leaves_of(means),
                             detail::leaves_of(squares));

  std::map<std::string, int64_t> steps_of_leaves;
  for (const auto& [path, mean] : means) steps_of_leaves[path] = steps;
  for (const auto& [path, own] : own_counts) {
    call.require(means.contains(path), "\"steps.", path, "\" has no \"mean.", path, "\" beside it");
    steps_of_leaves[path] = loaded_count(call, "steps." + path, own);
  }
  steps_ = steps;
  steps_of_leaves_ = std::move(steps_of_leaves);
  means_ = std::move(means);
  squares_ = std::move(squares);
}

}  // namespace lazyfuse
