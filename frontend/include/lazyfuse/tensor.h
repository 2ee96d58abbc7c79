/// The tensor, and the parameter types through which ops take it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <vector>

#include "lazyfuse/device.h"
#include "lazyfuse/dtype.h"
#include "lazyfuse/error.h"
#include "lazyfuse/index.h"
#include "lazyfuse/scalar.h"
#include "lazyfuse/shape.h"

// nvcc takes `x = f(x)` for a discarded tensor, and would warn at each such line.
#ifdef __NVCC__
#define LAZYFUSE_NODISCARD
#else
#define LAZYFUSE_NODISCARD [[nodiscard]]
#endif

namespace lazyfuse {

namespace ir {
struct Node;
}

/// A cheap handle to a value that never changes. Ops only record how to compute it; `eval`, `item`,
/// `to_vector` and printing do the work. Any thread may use any tensor.
class LAZYFUSE_NODISCARD Tensor {
 public:
  /// An empty handle. Using it throws ArgumentError.
  Tensor() = default;
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  /// Rebinds the handle. `x(0) = y` does not compile: write `x = slice_assign(x, {0}, y)`.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;
  ~Tensor() = default;

  bool defined() const { return node_ != nullptr; }
  const Shape& shape() const&;
  Shape shape() const&& { return shape(); }
  int ndim() const;
  int64_t numel() const;
  DType dtype() const;
  Device device() const;

  /// Rounds once. A float becomes an integer by truncating and saturating, with NaN as 0; an
  /// integer becomes a narrower one by wrapping.
  Tensor to(DType dtype, Here where = Here::current()) const;
  /// Evaluates the tensor and copies it, unless it is there already. Gradients flow back.
  Tensor to(Device device, Here where = Here::current()) const;

  /// Indexes as NumPy does: `x(0, Slice{1, -1})`, `x(ellipsis, newaxis)`. `slice` takes any number
  /// of indices. A parameter pack would convert them inside this header, and lose the caller's
  /// line.
  Tensor operator()(Index a) const;
  Tensor operator()(Index a, Index b) const;
  Tensor operator()(Index a, Index b, Index c) const;
  Tensor operator()(Index a, Index b, Index c, Index d) const;
  Tensor operator()(Index a, Index b, Index c, Index d, Index e) const;
  Tensor operator()(Index a, Index b, Index c, Index d, Index e, Index f) const;

  /// Evaluates a tensor of one element, waits, and converts as `to` does.
  template <Number T>
  T item() const {
    detail::stored_t<T> value{};
    read_item(detail::dtype_of<T>(), &value);
    return static_cast<T>(value);
  }

  /// Evaluates, waits, and converts as `to` does. The elements are in row-major order.
  template <Number T>
  std::vector<T> to_vector() const {
    using Values = std::vector<detail::stored_t<T>>;
    Values values;
    read(detail::dtype_of<T>(), &values, [](void* vector, size_t count) -> void* {
      static_cast<Values*>(vector)->resize(count);
      return static_cast<Values*>(vector)->data();
    });
    if constexpr (std::same_as<T, detail::stored_t<T>>) {
      return values;
    } else {
      return std::vector<T>(values.begin(), values.end());
    }
  }

 private:
  friend detail::Access;

  void read_item(DType as, void* value) const;
  // `resize` makes room in the vector, and gives its elements.
  void read(DType as, void* vector, void* (*resize)(void* vector, size_t count)) const;

  std::shared_ptr<ir::Node> node_;
};

/// Evaluates and prints the elements, the dtype and the shape. Of more than 1000 elements it shows
/// only the ends of each dim.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

/// A parameter that takes a tensor and notes the caller's line. Users never name it.
struct In {
  In(const Tensor& tensor, Here where = Here::current()) : tensor_(&tensor), where_(where) {}

 private:
  friend detail::Access;

  [[maybe_unused]] const Tensor* tensor_;  // Clang overlooks the friend.
  Here where_;
};

/// A parameter that takes a tensor or a number, and notes the caller's line. Users never name it.
struct Operand {
  Operand(const Tensor& tensor, Here where = Here::current()) : tensor_(&tensor), where_(where) {}
  Operand(Number auto number, Here where = Here::current()) : number_(number), where_(where) {}

 private:
  friend detail::Access;

  [[maybe_unused]] const Tensor* tensor_ = nullptr;
  Scalar number_ = 0;  // If there is no tensor.
  Here where_;
};

}  // namespace lazyfuse

#undef LAZYFUSE_NODISCARD
