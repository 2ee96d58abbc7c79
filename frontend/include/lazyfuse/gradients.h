/// Derivatives of functions of trees. They are recorded like any other ops, so they fuse with the
/// function itself, and the transforms nest.
#pragma once

#include <functional>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>

#include "lazyfuse/tensor.h"
#include "lazyfuse/trees.h"

namespace lazyfuse {

namespace ir {
class Tape;
}

namespace detail {

/// Follows what is computed from some inputs, until one of its methods differentiates that.
class Trace {
 public:
  /// Rebinds each input to a tensor of the same value that this trace follows.
  Trace(const char* op, Leaves inputs);
  /// The same in forward mode, with a tangent for each input.
  Trace(const char* op, Leaves inputs, const Leaves& tangents);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  /// Rebinds the inputs to the gradients of `value`. It and the function's other results are then
  /// evaluated together with them.
  void differentiate(Tensor& value, const std::vector<Tensor*>& others = {});
  /// Rebinds the inputs to their cotangents.
  void pull_back(const Leaves& outputs, const Leaves& cotangents);
  /// Rebinds the outputs to their tangents. It alone is for forward mode.
  void push_forward(const Leaves& outputs);

 private:
  const char* op_;
  Leaves inputs_;
  std::shared_ptr<ir::Tape> tape_;
};

/// Gives a `custom_vjp` the outputs and their cotangents, in the order of the leaves, and takes the
/// inputs' cotangents by their paths.
using CustomRule = std::function<std::map<std::string, Tensor>(
    const std::vector<Tensor>& outputs, const std::vector<Tensor>& cotangents)>;

/// Rebinds the outputs to tensors of the same values whose derivative is `rule`.
void attach_rule(const Leaves& inputs, const Leaves& outputs, CustomRule rule);

template <class Tree>
Tree with_leaves(Tree tree, const std::vector<Tensor>& tensors) {
  auto next = tensors.begin();
  for (const Leaf& leaf : leaves_of(tree)) *leaf.tensor = *next++;
  return tree;
}

template <class F, class Tree, class... Rest>
auto value_and_grad(const char* op, F f, const Tree& x, Rest&... rest) {
  owned_t<Tree> own = x;
  Trace trace(op, leaves_of(own));
  owned_t<std::decay_t<decltype(f(std::as_const(own), rest...))>> result =
      f(std::as_const(own), rest...);
  if constexpr (std::same_as<decltype(result), Tensor>) {
    trace.differentiate(result);
  } else {
    std::vector<Tensor*> others;
    const auto found = [&](Tensor* leaf, NoPath) { others.push_back(leaf); };
    const auto add = [&]<class Other>(const Other& other) {
      if constexpr (is_tree<Other>()) collect(other, NoPath(), found);
    };
    std::apply([&](const Tensor&, const auto&... other) { (add(other), ...); }, result);
    trace.differentiate(std::get<0>(result), others);
  }
  return std::pair(std::move(result), std::move(own));
}

}  // namespace detail

/// Turns `f(x, rest...)` into a function that returns its result and its gradient, which is a tree
/// like `x`. `f` returns a float tensor of one element, or a pair or tuple that starts with one.
/// Integer leaves get zeros.
///
/// Evaluating the value also computes the gradients that are still held, and the other way round,
/// so reading the loss never splits a fused kernel. The same goes for the other results of `f`, up
/// to 16 MB each.
template <class F>
auto value_and_grad(F f) {
  return [f = std::move(f)](const auto& x, auto&&... rest) {
    return detail::value_and_grad("value_and_grad", f, x, rest...);
  };
}

/// As `value_and_grad`, but returns the gradient alone.
template <class F>
auto grad(F f) {
  return [f = std::move(f)](const auto& x, auto&&... rest) {
    return detail::value_and_grad("grad", f, x, rest...).second;
  };
}

/// `f(x)`, which may be a tree, and the product of `cotangent` with its Jacobian.
template <class F, class Tree, class Out = std::invoke_result_t<F, Tree>>
std::pair<Out, owned_t<Tree>> vjp(F f, const Tree& x, const std::type_identity_t<Out>& cotangent) {
  owned_t<Tree> own = x;
  detail::Trace trace("vjp", detail::leaves_of(own));
  Out output = f(std::as_const(own));
  trace.pull_back(detail::leaves_of(output), detail::leaves_of(cotangent));
  return {std::move(output), std::move(own)};
}

/// `f(x)`, which may be a tree, and the product of its Jacobian with `tangent`. A value that `f`
/// evaluates gets its tangent at once, so a loop keeps no history.
template <class F, class Tree, class Out = std::invoke_result_t<F, Tree>>
std::pair<Out, Out> jvp(F f, const Tree& x, const Tree& tangent) {
  owned_t<Tree> own = x;
  detail::Trace trace("jvp", detail::leaves_of(own), detail::leaves_of(tangent));
  Out output = f(std::as_const(own));
  Out output_tangent = output;
  trace.push_forward(detail::leaves_of(output_tangent));
  return {std::move(output), std::move(output_tangent)};
}

/// A function that computes `forward(x, rest...)`, and whose derivative is
/// `backward(x, output, cotangent, rest...)`, which returns a tree like `x`. The output may be a
/// tree. `rest` is copied; no gradient reaches it, or any tensor that `forward` captures.
template <class F, class Backward>
auto custom_vjp(F forward, Backward backward) {
  return [forward = std::move(forward), backward = std::move(backward)]<class Tree>(
             const Tree& x, const auto&... rest) {
    const owned_t<Tree>& own = x;  // A copy where `x` is a tuple of references.
    owned_t<std::decay_t<decltype(F(forward)(own, rest...))>> output = F(forward)(own, rest...);
    auto rule = [backward, own, output, rest...](const std::vector<Tensor>& outputs,
                                                 const std::vector<Tensor>& cotangents) {
      return state_dict(Backward(backward)(own, detail::with_leaves(output, outputs),
                                           detail::with_leaves(output, cotangents), rest...));
    };
    detail::attach_rule(detail::leaves_of(own), detail::leaves_of(output), std::move(rule));
    return output;
  };
}

/// The same value, through which no gradient flows.
Tensor detach(In x);
/// The same value. Gradients flow through it.
Tensor clone(In x);

}  // namespace lazyfuse
