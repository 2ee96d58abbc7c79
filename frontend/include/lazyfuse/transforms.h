/// Loops, batches and recomputation. As with `grad`, the first argument of `f` is a tree, and any
/// others are passed on. They nest with each other and with the derivatives, in any order.
///
/// Each calls its function once, on tensors that have no values, and records what it does. So the
/// function cannot read a tensor, and what it makes can leave it only as a result. It may use
/// tensors from outside, and gradients reach those.
#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include "lazyfuse/tensor.h"
#include "lazyfuse/trees.h"

namespace lazyfuse {

struct LoopOptions {
  /// A gradient keeps the carry of every so many steps and computes the others again. 1 keeps all.
  int64_t checkpoint_every = 1;
};

namespace detail {

/// Records what this thread does, until one of its methods makes results of that.
class Recorder {
 public:
  /// Rebinds each leaf to a parameter: of its own shape, or of that of one slice along dim 0.
  Recorder(const char* transform, Here where, const Leaves& whole, const Leaves& sliced = {});
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  /// These rebind what the function has returned to the transform's results.
  void scan(const Leaves& carry, const Leaves& ys, LoopOptions options);
  void while_loop(const Recorder& test, const Leaves& carry);
  void checkpoint(const Leaves& results);
  void vmap(const Leaves& results);
  void jacobian(Tensor& result);

  void end_test(const Tensor& goes_on);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// A mutable lambda can be called only through one.
template <class F>
F callable_copy(const F& f) {
  return f;
}

template <class F, class... Arguments>
using result_t = owned_t<std::decay_t<std::invoke_result_t<F&, Arguments...>>>;

}  // namespace detail

/// Runs `f(carry, x) -> pair(carry, y)` for each `x` along dim 0 of the tree `xs`, and returns the
/// last carry and the stacked `y`s, which may be an empty tuple. The carry keeps its shapes and
/// dtypes. Random draws differ from step to step, with the bits of the same loop written out.
template <class F, class Carry, class Xs>
auto scan(F f, const Carry& first, const Xs& xs, LoopOptions options = {},
          Here where = Here::current()) {
  owned_t<Carry> carry = first;
  owned_t<Xs> x = xs;
  detail::Recorder step("scan", where, detail::leaves_of(carry), detail::leaves_of(x));
  static_assert(
      !std::same_as<detail::result_t<F, const owned_t<Carry>&, const owned_t<Xs>&>, Tensor>,
      "a step returns std::pair(carry, y), and y may be std::tuple()");
  auto [next, y] = f(std::as_const(carry), std::as_const(x));
  std::pair<owned_t<Carry>, owned_t<std::decay_t<decltype(y)>>> results(next, y);
  step.scan(detail::leaves_of(results.first), detail::leaves_of(results.second), options);
  return results;
}

/// Repeats `carry = body(carry)` while `test(carry)`, a bool tensor of one element, holds. `jvp`
/// passes through it, but `grad` throws: use `scan`, or give the loop a `custom_vjp`.
template <class Test, class Body, class Carry>
owned_t<Carry> while_loop(Test test, Body body, const Carry& first, Here where = Here::current()) {
  owned_t<Carry> carry = first;
  detail::Recorder condition("while_loop", where, detail::leaves_of(carry));
  condition.end_test(test(std::as_const(carry)));
  carry = first;
  detail::Recorder step("while_loop", where, detail::leaves_of(carry));
  owned_t<Carry> last = body(std::as_const(carry));
  step.while_loop(condition, detail::leaves_of(last));
  return last;
}

/// `f`, whose gradient computes the inner values again instead of keeping them, with the same
/// random draws.
template <class F>
auto checkpoint(F f, Here where = Here::current()) {
  return [f = std::move(f), where](const auto& x, auto&&... rest) {
    F own = detail::callable_copy(f);
    detail::Recorder call("checkpoint", where, {});
    detail::result_t<F, decltype(x), decltype(rest)&...> results = own(x, rest...);
    call.checkpoint(detail::leaves_of(results));
    return results;
  };
}

/// `f` mapped over dim 0 of each leaf of its first argument, as batched ops. Results are stacked
/// along dim 0. Each item has the random draws that it would have in a loop.
template <class F>
auto vmap(F f, Here where = Here::current()) {
  return [f = std::move(f), where]<class Tree>(const Tree& xs, auto&&... rest) {
    F own = detail::callable_copy(f);
    owned_t<Tree> x = xs;
    detail::Recorder item("vmap", where, {}, detail::leaves_of(x));
    detail::result_t<F, const owned_t<Tree>&, decltype(rest)&...> results =
        own(std::as_const(x), rest...);
    item.vmap(detail::leaves_of(results));
    return results;
  };
}

/// The Jacobian of `f`, from tensor to tensor, with the result's dims first. `jacobian(grad(f))` is
/// the Hessian.
template <class F>
auto jacobian(F f, Here where = Here::current()) {
  return [f = std::move(f), where](Tensor x, auto&&... rest) {
    F own = detail::callable_copy(f);
    detail::Recorder call("jacobian", where, {{&x, ""}});
    Tensor result = own(std::as_const(x), rest...);
    call.jacobian(result);
    return result;
  };
}

}  // namespace lazyfuse
