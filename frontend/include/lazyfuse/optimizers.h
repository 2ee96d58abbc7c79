/// Optimisers, with PyTorch's formulas.
///
/// `step` rebinds each float leaf of the parameters, and evaluates them and the optimiser's state
/// in one plan, with the value of a `value_and_grad` if that is still held. State is kept by the
/// leaves' paths, and in float32 for 16-bit parameters. Options may change between steps, and
/// leaves may come and go. A step that throws has changed nothing, and may be repeated.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "lazyfuse/birth.h"
#include "lazyfuse/tensor.h"
#include "lazyfuse/trees.h"

namespace lazyfuse {

namespace detail {
struct Inventory;
Tensor clip_grad_norm(const Leaves& gradients, double limit, Here where);
}  // namespace detail

/// The gradients, scaled so that their joint 2-norm is at most `limit`, and that norm before
/// scaling. Leaves that are no floats stay as they are.
template <class Tree>
std::pair<owned_t<Tree>, Tensor> clip_grad_norm(const Tree& gradients, double limit,
                                                Here where = Here::current()) {
  owned_t<Tree> clipped = gradients;
  Tensor norm = detail::clip_grad_norm(detail::leaves_of(clipped), limit, where);
  return {std::move(clipped), std::move(norm)};
}

struct SgdOptions {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;

  bool operator==(const SgdOptions&) const = default;
};

/// Gradient descent, with momentum and weight decay.
class Sgd {
 public:
  explicit Sgd(SgdOptions initial = {});

  template <class Tree>
    requires(!std::is_const_v<Tree>)
  void step(Tree& parameters, const owned_t<Tree>& gradients) {
    update(detail::leaves_of(parameters), detail::leaves_of(gradients));
  }

  /// "velocity.PATH" for each parameter, once a step has had momentum.
  std::map<std::string, Tensor> state() const;
  /// Continues from where `state()` was taken.
  void load_state(const std::map<std::string, Tensor>& state);

  SgdOptions options;
  /// If it is set, each step calls it for each parameter, to change a copy of the options for that
  /// one. All parameters then have a velocity.
  std::function<void(std::string_view path, SgdOptions& options)> adjust;

 private:
  friend detail::Access;
  friend detail::Inventory;

  void update(const detail::Leaves& parameters, const detail::Leaves& gradients);

  std::map<std::string, Tensor> velocities_;
  detail::Birth birth_;
};

struct AdamWOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;

  bool operator==(const AdamWOptions&) const = default;
};

/// Adam, with weight decay apart from the gradient.
class AdamW {
 public:
  explicit AdamW(AdamWOptions initial = {});

  template <class Tree>
    requires(!std::is_const_v<Tree>)
  void step(Tree& parameters, const owned_t<Tree>& gradients) {
    update(detail::leaves_of(parameters), detail::leaves_of(gradients));
  }

  /// "steps", and "mean.PATH" and "square.PATH" for each parameter: the running means of its
  /// gradient and of that gradient's square. One that has missed some steps has "steps.PATH" too.
  std::map<std::string, Tensor> state() const;
  /// Continues from where `state()` was taken.
  void load_state(const std::map<std::string, Tensor>& state);

  AdamWOptions options;
  /// If it is set, each step calls it for each parameter, to change a copy of the options for that
  /// one.
  std::function<void(std::string_view path, AdamWOptions& options)> adjust;

 private:
  friend detail::Access;
  friend detail::Inventory;

  void update(const detail::Leaves& parameters, const detail::Leaves& gradients);
  int64_t steps_of(const std::string& path) const;

  int64_t steps_ = 0;
  std::map<std::string, int64_t> steps_of_leaves_;
  std::map<std::string, Tensor> means_;
  std::map<std::string, Tensor> squares_;
  detail::Birth birth_;
};

}  // namespace lazyfuse
