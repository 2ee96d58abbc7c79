// Memory for what every step of a loop makes and frees: nodes, tapes and an evaluation's lists. A
// step frees thousands of blocks at once, and malloc's own quick lists hold seven of a size.
#pragma once

#include <bit>
#include <cstddef>
#include <vector>

namespace lazyfuse::ir {

// Small blocks come in multiples of kStep, and the others in powers of two. It is inline, so that a
// node's class is a constant.
struct SizeClass {
  static constexpr size_t kStep = 64;
  static constexpr size_t kSmall = 1024;
  static constexpr size_t kLists = kSmall / kStep + 65;

  explicit SizeClass(size_t wanted)
      : bytes(wanted <= kSmall ? (wanted / kStep + 1) * kStep : std::bit_ceil(wanted)),
        list(wanted <= kSmall ? wanted / kStep : kSmall / kStep + std::bit_width(bytes)) {}

  size_t bytes;
  size_t list;
};

// A model's nodes outgrow the caches, and lie in no order. Each takes several lines, which can
// at least arrive together.
inline void prefetch(const void* block, size_t bytes) {
  for (size_t line = 0; line < bytes; line += SizeClass::kStep) {
    __builtin_prefetch(static_cast<const char*>(block) + line);
  }
}

// A thread keeps a bounded number of the bytes that it frees, whichever thread took them.
void* take_from_pool(SizeClass size);
void return_to_pool(void* block, SizeClass size);

template <class T>
struct Pooled {
  using value_type = T;

  Pooled() = default;
  template <class U>
  Pooled(const Pooled<U>& /*other*/) {}

  // NOLINTBEGIN(bugprone-sizeof-expression): T may be a pointer.
  T* allocate(size_t count) {
    return static_cast<T*>(take_from_pool(SizeClass(count * sizeof(T))));
  }
  void deallocate(T* block, size_t count) {
    return_to_pool(static_cast<void*>(block), SizeClass(count * sizeof(T)));
  }
  // NOLINTEND(bugprone-sizeof-expression)

  bool operator==(const Pooled&) const = default;
};

template <class T>
using PooledVector = std::vector<T, Pooled<T>>;

}  // namespace lazyfuse::ir
