// Memory for what every step of a loop makes and frees: nodes, tapes and an evaluation's lists. A
// step frees thousands of blocks at once, and malloc's own quick lists hold seven of a size.
#pragma once

#include <cstddef>
#include <vector>

namespace lazyfuse::ir {

// A thread keeps a bounded number of the bytes that it frees, whichever thread took them.
void* take_from_pool(size_t bytes);
void return_to_pool(void* block, size_t bytes);

template <class T>
struct Pooled {
  using value_type = T;

  Pooled() = default;
  template <class U>
  Pooled(const Pooled<U>& /*other*/) {}

  // NOLINTBEGIN(bugprone-sizeof-expression): T may be a pointer.
  T* allocate(size_t count) { return static_cast<T*>(take_from_pool(count * sizeof(T))); }
  void deallocate(T* block, size_t count) {
    return_to_pool(static_cast<void*>(block), count * sizeof(T));
  }
  // NOLINTEND(bugprone-sizeof-expression)

  bool operator==(const Pooled&) const = default;
};

template <class T>
using PooledVector = std::vector<T, Pooled<T>>;

}  // namespace lazyfuse::ir
