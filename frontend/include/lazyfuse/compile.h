/// Functions that are recorded once, and then replayed.
#pragma once

#include <functional>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>

#include "lazyfuse/inventory.h"
#include "lazyfuse/trees.h"

namespace lazyfuse {
namespace detail {

/// The recordings of one compiled function. Any thread may use it.
class Compiled {
 public:
  struct Entry;

  /// What a function has done with copies of its arguments.
  struct Outcome {
    Inventory arguments;
    Inventory result;
    std::shared_ptr<const void> result_tree;  ///< A copy, for replays to start from.
  };

  explicit Compiled(Here where);
  Compiled(const Compiled&) = delete;
  Compiled& operator=(const Compiled&) = delete;
  ~Compiled();

  static bool is_inside_transform(const Inventory& arguments);

  /// Null if there is no recording for such arguments.
  std::shared_ptr<const Entry> find(Inventory& arguments);
  static const void* result_tree(const Entry& entry);
  /// Updates the arguments, and rebinds the leaves of the result.
  static void replay(const Entry& entry, const Inventory& arguments, const Inventory& result);

  /// Evaluates the arguments and results of a call that could not be recorded.
  void finish_plain_call(const Inventory& all) const;

  /// Records `call`, which is of the copies, and does as `replay`. But if the call has changed more
  /// than a replay can, this updates the copies instead, and returns false.
  bool record(const Inventory& arguments, const Inventory& copies,
              const std::function<Outcome()>& call);

 private:
  struct Cache;
  std::unique_ptr<Cache> cache_;
};

template <class Argument>
constexpr bool kIsState = std::is_lvalue_reference_v<Argument> &&
                          std::is_assignable_v<Argument, const std::decay_t<Argument>&>;

template <class Argument>
using copy_t = owned_t<std::decay_t<Argument>>;
template <class Argument>
using passed_t = std::conditional_t<kIsState<Argument>, copy_t<Argument>&, const copy_t<Argument>&>;

// `f` returns a tree. The types of the arguments are as a forwarding reference deduces them.
template <class... Arguments, class F>
auto call_compiled(Compiled& compiled, const F& f, Arguments&... arguments) {
  using Result = owned_t<std::decay_t<std::invoke_result_t<F&, passed_t<Arguments>...>>>;
  const auto call = [&f](passed_t<Arguments>... given) -> Result { return F(f)(given...); };
  Inventory given = Inventory::of(arguments...);
  if (Compiled::is_inside_transform(given)) return call(arguments...);

  if (const std::shared_ptr<const Compiled::Entry> entry = compiled.find(given)) {
    Result result = *static_cast<const Result*>(Compiled::result_tree(*entry));
    Compiled::replay(*entry, given, Inventory::of(result));
    return result;
  }

  if (Inventory::hide_memory(arguments...)) {
    Result result = call(arguments...);
    compiled.finish_plain_call(Inventory::of(arguments..., result));
    return result;
  }

  const auto record = [&](copy_t<Arguments>... copies) {
    std::optional<Result> result;
    const bool is_done = compiled.record(given, Inventory::of(copies...), [&] {
      const Result& made = result.emplace(call(copies...));
      return Compiled::Outcome{Inventory::of(copies...), Inventory::of(made),
                               std::make_shared<Result>(made)};
    });
    [[maybe_unused]] const auto write_back = [&]<class Argument>(auto& argument, const auto& copy) {
      if constexpr (kIsState<Argument>) {
        if (!is_done && !Inventory::of(argument).matches(Inventory::of(copy))) argument = copy;
      }
    };
    (write_back.template operator()<Arguments>(arguments, copies), ...);
    return *std::move(result);
  };
  return record(arguments...);
}

}  // namespace detail

/// `f`, recorded once and replayed at later calls, with the bits that calling `f` and evaluating
/// gives.
///
///     auto step = compile([](Model& model, AdamW& optimizer, const Tensor& x, const Tensor& y) {
///       auto [loss, gradients] = value_and_grad(loss_of)(model, x, y);
///       optimizer.step(model, gradients);
///       return loss;
///     });
///     for (...) { optimizer.options.lr = rate(t); Tensor loss = step(model, optimizer, x, y); }
///
/// - A tree, optimiser or Generator that `f` takes by mutable reference is state: each call updates
///   it. An optimiser's options are read at each call, and the default generator advances.
/// - Other shapes, dtypes or devices, or another value of a plain argument (a number, an enum, a
///   string), record again. The latest 64 recordings are kept, and LAZYFUSE_LOG says why one was
///   made.
/// - Using a tensor, optimiser or Generator that is neither an argument nor made inside `f`, or
///   reading a value, throws ArgumentError with that line. A C++ number that `f` captures is a
///   constant of the recording, so pass one that changes as a tensor.
/// - A struct that owns memory which its `tensors()` leaves out, such as a string or a vector of
///   numbers, makes each call an ordinary one. Pass that part as an argument of its own.
/// - Results are ordinary values, which no later call overwrites. Under another transform, or
///   while the stream in scope is being captured, it calls `f`.
template <class F>
auto compile(F f, Here where = Here::current()) {
  return [f = std::move(f), compiled = std::make_shared<detail::Compiled>(
                                where)]<class... Arguments>(Arguments&&... arguments) {
    if constexpr (std::is_void_v<std::invoke_result_t<F&, detail::passed_t<Arguments>...>>) {
      const auto returning = [&f](detail::passed_t<Arguments>... given) {
        F own = f;
        own(given...);
        return std::tuple();
      };
      detail::call_compiled<Arguments...>(*compiled, returning, arguments...);
    } else {
      return detail::call_compiled<Arguments...>(*compiled, f, arguments...);
    }
  };
}

}  // namespace lazyfuse
