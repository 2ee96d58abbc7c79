/// What `compile` needs to know of a function's arguments and results.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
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
    const std::array<Extent, sizeof...(values)> extents{extent_of(values)...};
    inventory.note_overlaps(extents);
    return inventory;
  }

  /// Whether a struct among the values owns memory that its `tensors()` leaves out, as a string or
  /// a vector of numbers does. Nothing tells when that changes.
  template <class... Values>
  static bool hide_memory(const Values&... values) {
    Inventory inventory;
    inventory.tries_copies_ = true;
    (inventory.add(values), ...);
    return inventory.hides_memory_;
  }

  /// Whether the values that both point into are equal in all that `plain` and the rest tell.
  bool matches(const Inventory& other) const;

  std::string plain;  ///< The structure of the values, and all in them that a recording depends on.
  std::vector<double> options;  ///< Those of optimisers.
  std::vector<Tensor*> leaves;
  std::vector<Generator*> generators;
  std::vector<const void*> optimizers;
  std::vector<int64_t*> counts;  ///< Of optimisers' steps.
  bool overlaps = false;         ///< One of the values is part of another.

 private:
  using Extent = std::pair<uintptr_t, size_t>;
  static Extent extent_of(const auto& value) {
    return {reinterpret_cast<uintptr_t>(std::addressof(value)), sizeof value};
  }
  void note_overlaps(std::span<const Extent> extents);

  /// Zeroed, and out of the optimiser's sight.
  static std::shared_ptr<void> scratch(size_t bytes, size_t alignment);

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
      static_assert(
          !requires { value.get(); }, "compile takes no std::ref: pass the object itself");
      plain.append(reinterpret_cast<const char*>(std::addressof(value)), sizeof(T));
    }
  }

  // The members that `tensors()` leaves out, such as a number of heads, count by their bytes.
  template <class T>
  static void append_untied(std::string& to, T& owner) {
    const size_t start = to.size();
    to.append(reinterpret_cast<const char*>(std::addressof(owner)), sizeof(T));
    const auto erase = [&](const auto& member) {
      const uintptr_t offset = extent_of(member).first - extent_of(owner).first;
      if (offset < sizeof(T)) to.replace(start + offset, sizeof member, sizeof member, '\0');
    };
    std::apply([&](const auto&... member) { (erase(member), ...); }, owner.tensors());
  }

  // Two copies differ only in pointers to what each owns.
  template <class T>
  static bool copies_differ(const T& owner) {
    const std::array memory{scratch(sizeof(T), alignof(T)), scratch(sizeof(T), alignof(T))};
    const auto destroy = [](T* copy) { std::destroy_at(copy); };
    using Copy = std::unique_ptr<T, decltype(destroy)>;
    const Copy first(new (memory[0].get()) T(owner), destroy);
    const Copy second(new (memory[1].get()) T(owner), destroy);
    std::array<std::string, 2> bytes;
    append_untied(bytes[0], *first);
    append_untied(bytes[1], *second);
    return bytes[0] != bytes[1];
  }

  template <class T>
  void add_struct(T& owner) {
    append_untied(plain, owner);
    if (tries_copies_ && copies_differ(owner)) hides_memory_ = true;
    std::apply([&](const auto&... member) { (this->add(member), ...); }, owner.tensors());
  }

  bool tries_copies_ = false;
  bool hides_memory_ = false;
};

}  // namespace lazyfuse::detail
