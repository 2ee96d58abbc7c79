#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <limits>
#include <ranges>
#include <vector>

namespace lazyfuse {

template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;
template <class R>
concept IntegerRange = std::ranges::input_range<R> && Integer<std::ranges::range_value_t<R>>;

/// A parameter type that takes any integer, but no bool and no float. Users never name it.
struct Int {
  /// An unsigned value past int64 saturates, so that it cannot pass for a negative one.
  template <Integer I>
  Int(I number) : value(static_cast<int64_t>(number)) {
    if (std::is_unsigned_v<I> && value < 0) value = std::numeric_limits<int64_t>::max();
  }
  int64_t value;
};

/// A short list of integers: extents, and also pad widths, strides and permutations.
struct Shape {
  Shape() = default;
  Shape(std::initializer_list<Int> values) {
    for (const Int item : values) push_back(item.value);
  }
  Shape(const IntegerRange auto& values) {
    for (const Int item : values) push_back(item.value);
  }

  /// A negative position counts from the end; one out of range throws ArgumentError.
  int64_t operator[](int position) const& { return begin()[checked(position)]; }
  int64_t& operator[](int position) & {
    return (spilled_.empty() ? inline_.data() : spilled_.data())[checked(position)];
  }

  void push_back(int64_t value) {
    if (inline_size_ < inline_.size()) {
      inline_[inline_size_++] = value;
    } else {
      spill(value);
    }
  }
  size_t size() const { return spilled_.empty() ? inline_size_ : spilled_.size(); }
  const int64_t* begin() const { return spilled_.empty() ? inline_.data() : spilled_.data(); }
  const int64_t* end() const { return begin() + size(); }
  bool operator==(const Shape& other) const {
    return std::equal(begin(), end(), other.begin(), other.end());
  }

 private:
  size_t checked(int position) const {
    const size_t from_start = position < 0 ? size() + position : position;
    if (from_start >= size()) refuse(position);
    return from_start;
  }
  [[noreturn]] void refuse(int position) const;
  void spill(int64_t value);

  std::array<int64_t, 6> inline_{};
  size_t inline_size_ = 0;
  std::vector<int64_t> spilled_;  // All the values, once there are more than fit inline.
};

std::ostream& operator<<(std::ostream& out, const Shape& shape);

}  // namespace lazyfuse
