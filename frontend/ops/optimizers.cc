#include "lazyfuse/optimizers.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>
#include <vector>

#include "frontend/call.h"
#include "frontend/eval/evaluate.h"
#include "frontend/eval/host_data.h"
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

// One step of an optimiser. If it throws, everything is as it was.
class Update {
 public:
  explicit Update(const char* op) : op_(op), call_(op) {}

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

  // A hyperparameter, told from the others by its address. Parameters share its node, so that a
  // kernel over many of them takes it once.
  Expr number(const double& value) {
    for (const auto& [source, node] : numbers_) {
      if (source == &value && node->dtype == parameter_->dtype &&
          node->device == parameter_->device) {
        return node;
      }
    }
    return numbers_.emplace_back(&value, scalar(value, parameter_)).second;
  }
  Expr number(const double&& value) = delete;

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
  const std::string* path_ = nullptr;  // These two are of the parameter that `each` is at.
  Expr parameter_;
  std::vector<std::pair<const double*, Expr>> numbers_;
  std::vector<Change> changes_;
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

// Adam's running means start at 0, and these undo that.
struct BiasCorrection {
  BiasCorrection(const AdamWOptions& options, int64_t steps)
      : rate(options.lr / (1 - std::pow(options.beta1, steps))),
        unbias(1 / std::sqrt(1 - std::pow(options.beta2, steps))) {}

  double rate;
  double unbias;
};

void require_none_left(const Call& call, const State& rest) {
  if (!rest.empty()) call.fail('"', rest.begin()->first, "\" is no part of this optimiser's state");
}

}  // namespace

Sgd::Sgd(SgdOptions initial) : options(initial) { check(Call("Sgd"), options); }

void Sgd::update(const Leaves& parameters, const Leaves& gradients) {
  check(Call("Sgd::step"), options);
  Update step("Sgd::step");
  step.each(parameters, gradients, [&](const Expr& parameter, const Expr& gradient) {
    // Without decay, an infinite parameter must not count, even times 0.
    const Expr decay = step.number(options.weight_decay);
    Expr direction = where(decay == 0, gradient, gradient + parameter * decay);
    if (options.momentum != 0) {
      direction = step.advance(velocities_, [&](const Expr& velocity) {
        return velocity * step.number(options.momentum) + direction;
      });
    }
    return parameter - direction * step.number(options.lr);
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
  State rest = state;
  State velocities = take_floats_under(call, "velocity.", rest);
  require_none_left(call, rest);
  velocities_ = std::move(velocities);
}

AdamW::AdamW(AdamWOptions initial) : options(initial) { check(Call("AdamW"), options); }

void AdamW::update(const Leaves& parameters, const Leaves& gradients) {
  check(Call("AdamW::step"), options);
  Update step("AdamW::step");
  const double fresh1 = 1 - options.beta1;
  const double fresh2 = 1 - options.beta2;
  const double kept = 1 - options.lr * options.weight_decay;
  std::map<int64_t, BiasCorrection> corrections;  // By a leaf's count of steps.

  step.each(parameters, gradients, [&](const Expr& parameter, const Expr& gradient) {
    const auto taken = steps_of_leaves_.find(step.path());
    const int64_t steps = taken == steps_of_leaves_.end() ? 1 : taken->second + 1;
    const BiasCorrection& correction = corrections.try_emplace(steps, options, steps).first->second;

    const Expr mean = step.advance(means_, [&](const Expr& old) {
      return old * step.number(options.beta1) + gradient * step.number(fresh1);
    });
    const Expr square = step.advance(squares_, [&](const Expr& old) {
      return old * step.number(options.beta2) + gradient * step.number(fresh2) * gradient;
    });
    const Expr scale = sqrt(square) * step.number(correction.unbias) + step.number(options.eps);
    return parameter * step.number(kept) - mean / scale * step.number(correction.rate);
  });
  step.commit();

  ++steps_;
  for (const detail::Leaf& leaf : parameters) {
    if (ir::is_float(leaf.tensor->dtype())) ++steps_of_leaves_[leaf.path];
  }
}

State AdamW::state() const {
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
