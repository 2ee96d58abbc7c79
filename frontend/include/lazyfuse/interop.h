/// Your own memory and streams, and tensors of other libraries.
#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <type_traits>

#include "lazyfuse/tensor.h"

struct CUstream_st;               ///< What cudaStream_t and CUstream point to.
struct DLManagedTensor;           ///< Defined in <dlpack/dlpack.h>.
struct DLManagedTensorVersioned;  ///< The same, from DLPack 1.0 on.

namespace lazyfuse {

struct BlobOptions {
  /// Needed unless the pointer is to a C++ number.
  std::optional<DType> dtype{};
  /// In elements, one for each dim, and of any sign. Dense and row-major unless given.
  Shape strides{};
  /// Released once no tensor needs the memory and the last kernel that uses it has finished.
  std::shared_ptr<const void> owner{};
};

namespace detail {
struct Pointer {
  const void* address;
  bool writable;
  std::optional<DType> dtype;  // Of what it points to, if that is a number.
};
Tensor borrow(Pointer data, const Shape& shape, Device device, BlobOptions options, Here where);
Tensor borrow(DLManagedTensorVersioned* tensor, Here where);
}  // namespace detail

/// A tensor in your memory, with no copy. **What is computed from it reads that memory at some time
/// between recording and evaluation**, so leave it alone until then; `eval` of a `clone` takes a
/// snapshot. The blob itself always shows what the memory holds now.
template <class T>
Tensor from_blob(T* data, Shape shape, Device device, BlobOptions options = {},
                 Here where = Here::current()) {
  detail::Pointer pointer{data, !std::is_const_v<T>, std::nullopt};
  if constexpr (Number<T>) {
    static_assert(sizeof(T) <= sizeof(double), "no dtype is wider than 64 bits");
    pointer.dtype = detail::dtype_of<std::remove_cv_t<T>>();
  }
  return detail::borrow(pointer, shape, device, std::move(options), where);
}

/// Computes `value` into a tensor that `from_blob` or `from_dlpack` returned, broadcast to its
/// shape and converted to its dtype. Tensors already recorded from that memory, `value` included,
/// keep their values. On the CPU it has finished when it returns; on a GPU it does not wait,
/// and it may be captured into a CUDA graph, as docs/interop.md describes.
void eval_into(const Tensor& blob, In value);

/// Sends what this thread evaluates on the stream's GPU to that stream, while it lives. Scopes
/// nest. The stream may be destroyed as soon as its scope has ended.
struct StreamScope {
  /// Null stands for the legacy default stream of every GPU.
  [[nodiscard]] explicit StreamScope(CUstream_st* stream);
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;
  ~StreamScope();
};

/// Borrows as `from_blob` does, and calls the deleter where that would release an owner. If it
/// throws, the tensor is still yours.
Tensor from_dlpack(DLManagedTensor* tensor, Here where = Here::current());

/// The same for DLPack 1.x. `eval_into` refuses a tensor that has the read-only flag.
// It is a template so that a call with a plain null pointer is not ambiguous.
template <std::same_as<DLManagedTensorVersioned> Versioned>
Tensor from_dlpack(Versioned* tensor, Here where = Here::current()) {
  return detail::borrow(tensor, where);
}

/// Evaluates `x` and lends its memory, read-only, until you call the deleter. On a GPU it is ready
/// for work on the stream in scope. A blob with a negative stride is lent as a dense copy. Like a
/// read, this throws IndexError if an index was out of range.
DLManagedTensor* to_dlpack(In x);

/// The same for DLPack 1.x, with the read-only flag set.
DLManagedTensorVersioned* to_dlpack_versioned(In x);

}  // namespace lazyfuse
