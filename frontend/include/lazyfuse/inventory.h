/// What `compile` needs to know of a function's arguments and results.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "lazyfuse/optimizers.h"
#include "lazyfuse/random.h"
#include "lazyfuse/tensor.h"

namespace lazyfuse::detail {

/// Points into some values. As in a walk over a tree, only those that are mutable are written.
struct Inventory {
  template <class... Values>
  static Inventory of(const Values&... values) {
    Inventory inventory;
    inventory.plain.reserve(256);
    inventory.leaves.reserve(16);
    (inventory.add(values), ...);
    return inventory;
  }

  /// Whether the values that both point into are equal in all that `plain` and the rest tell.
  bool matches(const Inventory& other) const;

  std::string plain;  ///< The structure of the values, and all in them that a recording depends on.
  std::string options;  ///< Those of optimisers, which a recording does not depend on.
  std::vector<Tensor*> leaves;
  std::vector<Generator*> generators;
  std::vector<const void*> optimizers;
  std::vector<int64_t*> counts;  ///< Of optimisers' steps.

 private:
  void add(const Generator& generator);
  void add(const Sgd& optimizer);
  void add(const AdamW& optimizer);
  void add(Device device) { add(device.is_cuda() ? device.index() : -1); }
  void add(const Tensor& tensor) {
    plain.push_back(tensor.defined() ? 't' : '-');
    if (tensor.defined()) leaves.push_back(const_cast<Tensor*>(&tensor));
  }

  template <class T>
  void add(const std::optional<T>& value) {
    add(value.has_value());
    if (value) add(*value);
  }

  template <class T>
  void add(const T& value) {
    if constexpr (requires(T& owner) { owner.tensors(); }) {
      add_struct(const_cast<T&>(value));
    } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
      const std::string_view text = value;
      add(text.size());
      plain.append(text);
    } else if constexpr (std::ranges::range<T>) {
      static_assert(!std::ranges::view<T>, "compile cannot take a view: pass the container");
      add(std::ranges::distance(value));
      for (const auto& child : value) add(child);
    } else if constexpr (requires { std::tuple_size<T>::value; }) {
      std::apply([this](const auto&... member) { (this->add(member), ...); }, value);
    } else {
      static_assert(
          std::is_trivially_copyable_v<T> &&
              (!std::is_pointer_v<T> || std::is_function_v<std::remove_pointer_t<T>>),
          "compile takes trees, optimisers, generators and plain values, but no pointers; "
          "give a struct a tensors() that ties its members");
      plain.append(reinterpret_cast<const char*>(std::addressof(value)), sizeof(T));
    }
  }

  // The members that `tensors()` leaves out, such as a number of heads, count by their bytes.
  template <class T>
  void add_struct(T& owner) {
    const size_t start = plain.size();
    plain.append(reinterpret_cast<const char*>(std::addressof(owner)), sizeof(T));
    const auto visit = [&](const auto& member) {
      const uintptr_t offset = reinterpret_cast<uintptr_t>(std::addressof(member)) -
                               reinterpret_cast<uintptr_t>(std::addressof(owner));
      if (offset < sizeof(T)) plain.replace(start + offset, sizeof member, sizeof member, '\0');
      this->add(member);
    };
    std::apply([&](const auto&... member) { (visit(member), ...); }, owner.tensors());
  }
};

}  // namespace lazyfuse::detail
