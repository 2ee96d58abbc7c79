#include "ir/pool.h"

#include <array>
#include <new>
#include <utility>

namespace lazyfuse::ir {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr size_t kMostSpareBytes = 0;  // A spare block would hide a use after its release.
#else
constexpr size_t kMostSpareBytes = size_t{16} << 20;
#endif

struct Spare {
  Spare* next;
};

// It has no destructor, since a static tensor is freed after its thread's objects are.
struct Pool {
  std::array<Spare*, SizeClass::kLists> lists;
  size_t capacity;  // 0 until the thread takes a block, and again once it is ending.
  size_t room;
};
thread_local constinit Pool pool{};

void empty_pool() {
  for (Spare*& list : pool.lists) {
    while (list != nullptr) ::operator delete(std::exchange(list, list->next));
  }
}

struct PoolOwner {
  PoolOwner() { pool.room = pool.capacity = kMostSpareBytes; }
  PoolOwner(const PoolOwner&) = delete;
  PoolOwner& operator=(const PoolOwner&) = delete;
  ~PoolOwner() {
    pool.room = pool.capacity = 0;
    empty_pool();
  }
};

}  // namespace

void* take_from_pool(SizeClass size) {
  if (Spare*& list = pool.lists[size.list]; list != nullptr) {
    pool.room += size.bytes;
    if (list->next != nullptr && size.bytes <= SizeClass::kSmall) prefetch(list->next, size.bytes);
    return std::exchange(list, list->next);
  }
  thread_local const PoolOwner owner;
  return ::operator new(size.bytes);
}

void return_to_pool(void* block, SizeClass size) {
  if (size.bytes > pool.capacity) return ::operator delete(block);
  if (size.bytes > pool.room) {  // Or sizes that are no longer wanted would keep it full.
    empty_pool();
    pool.room = pool.capacity;
  }
  pool.room -= size.bytes;
  Spare*& list = pool.lists[size.list];
  list = new (block) Spare{list};
}

}  // namespace lazyfuse::ir
