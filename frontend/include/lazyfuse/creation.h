/// New tensors, from data or from a rule.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <ranges>
#include <vector>

#include "lazyfuse/tensor.h"

namespace lazyfuse {

struct TensorOptions {
  /// Unless a function says otherwise, it follows the values' kind: bool_, int64 or float32.
  std::optional<DType> dtype{};
  /// `default_device()` unless given.
  std::optional<Device> device{};
};

namespace detail {
Tensor from_list(const std::vector<Scalar>& values, Scalar kind, TensorOptions options);
Tensor from_rows(const std::vector<std::vector<Scalar>>& rows, Scalar kind, TensorOptions options);
Tensor from_memory(const void* data, size_t count, DType dtype, const Shape& shape,
                   TensorOptions options);
}  // namespace detail

/// A 0-d tensor. Here and wherever else a number meets a dtype, an integer that does not fit
/// throws.
Tensor tensor(Scalar value, TensorOptions options = {});

/// A 1-d tensor: `{1.5, 2.0}` is float32, and `{1, 2}` is int64.
template <Number T>
Tensor tensor(std::initializer_list<T> values, TensorOptions options = {}) {
  return detail::from_list({values.begin(), values.end()}, T{}, options);
}

/// A 2-d tensor, from rows of one length.
template <Number T>
Tensor tensor(std::initializer_list<std::initializer_list<T>> rows, TensorOptions options = {}) {
  std::vector<std::vector<Scalar>> numbers;
  numbers.reserve(rows.size());
  for (const std::initializer_list<T> row : rows) numbers.emplace_back(row.begin(), row.end());
  return detail::from_rows(numbers, T{}, options);
}

/// Copies a range of numbers in row-major order. The dtype is that of its elements; with another in
/// the options, they convert as `Tensor::to` does.
template <std::ranges::sized_range R>
  requires Number<std::ranges::range_value_t<R>>
Tensor from_data(const R& data, Shape shape, TensorOptions options = {}) {
  using T = std::ranges::range_value_t<R>;
  constexpr DType kDtype = detail::dtype_of<T>();
  if constexpr (std::ranges::contiguous_range<const R> && std::same_as<T, detail::stored_t<T>>) {
    return detail::from_memory(std::ranges::data(data), std::ranges::size(data), kDtype, shape,
                               options);
  } else {
    std::vector<detail::stored_t<T>> dense;
    dense.reserve(std::ranges::size(data));
    for (const T value : data) dense.push_back(static_cast<detail::stored_t<T>>(value));
    return detail::from_memory(dense.data(), dense.size(), kDtype, shape, options);
  }
}

/// These three are float32 unless told otherwise. Rely on no value of `empty`.
Tensor zeros(Shape shape, TensorOptions options = {});
Tensor ones(Shape shape, TensorOptions options = {});
Tensor empty(Shape shape, TensorOptions options = {});
Tensor full(Shape shape, Scalar value, TensorOptions options = {});

/// These take the shape, dtype and device of `x`.
Tensor zeros_like(In x);
Tensor ones_like(In x);
Tensor full_like(In x, Scalar value);

/// The numbers from `start`, or 0, up to but without `stop`.
Tensor arange(Scalar stop, TensorOptions options = {});
Tensor arange(Scalar start, Scalar stop, TensorOptions options = {});
Tensor arange(Scalar start, Scalar stop, Scalar step, TensorOptions options = {});

/// `steps` evenly spaced numbers, both ends included; float32 unless told otherwise.
Tensor linspace(double start, double stop, int64_t steps, TensorOptions options = {});

/// The identity matrix; float32 unless told otherwise.
Tensor eye(int64_t size, TensorOptions options = {});

}  // namespace lazyfuse
