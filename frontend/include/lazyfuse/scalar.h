/// Single numbers, and how C++'s arithmetic types map to dtypes.
#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <type_traits>

#include "lazyfuse/dtype.h"

namespace lazyfuse {

template <class T>
concept Number = std::is_arithmetic_v<T>;

namespace detail {

/// The dtype that holds a T. A long double is taken as a double.
template <Number T>
constexpr DType dtype_of() {
  if constexpr (std::same_as<T, bool>) {
    return bool_;
  } else if constexpr (std::floating_point<T>) {
    return sizeof(T) == sizeof(float) ? float32 : float64;
  } else {
    static_assert(sizeof(T) <= sizeof(int64_t), "no dtype is wider than 64 bits");
    const DType narrowest = std::is_signed_v<T> ? int8 : uint8;
    return static_cast<DType>(static_cast<int>(narrowest) + std::countr_zero(sizeof(T)));
  }
}

/// The type that lies in memory as an element of `dtype_of<T>()` does.
template <Number T>
using stored_t = std::conditional_t<std::same_as<T, bool>, uint8_t,
                                    std::conditional_t<std::same_as<T, long double>, double, T>>;

/// How the library's own code reaches into the classes of its API.
struct Access;

}  // namespace detail

/// A bool, an integer or a floating-point number. Only that kind matters, never the C++ type's
/// width: `x * 2.0` keeps a float16 `x` in float16.
struct Scalar {
  template <Number T>
  Scalar(T number) {
    if constexpr (std::floating_point<T>) {
      dtype_ = float64;
      bits_ = std::bit_cast<uint64_t>(static_cast<double>(number));
    } else {
      static_assert(sizeof(T) <= sizeof(int64_t), "no dtype is wider than 64 bits");
      dtype_ = std::same_as<T, bool> ? bool_ : std::is_signed_v<T> ? int64 : uint64;
      bits_ = static_cast<uint64_t>(+number);
    }
  }

 private:
  friend detail::Access;

  DType dtype_;
  uint64_t bits_;
};

}  // namespace lazyfuse
