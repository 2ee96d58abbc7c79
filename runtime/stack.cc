#include "runtime/stack.h"

#include <pthread.h>

#include <bit>
#include <future>
#include <system_error>

#include "lazyfuse/error.h"

namespace lazyfuse::runtime {
namespace {

// A fiber runs outside its thread's stack, and nothing tells how much room it has.
constexpr int64_t kAssumedOfFiber = 96 << 10;

struct Stack {
  int64_t lowest = 0;
  int64_t size = 0;
};

Stack stack_of_this_thread() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* lowest = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &lowest, &size);
  pthread_attr_destroy(&attributes);
  return {std::bit_cast<int64_t>(lowest), static_cast<int64_t>(size)};
}

int64_t free_stack() {
  thread_local const Stack stack = stack_of_this_thread();
  const int64_t below = std::bit_cast<int64_t>(__builtin_frame_address(0)) - stack.lowest;
  return below >= 0 && below <= stack.size ? below : kAssumedOfFiber;
}

// std::thread cannot be given a size.
void run_on_new_thread(int64_t stack_bytes, absl::FunctionRef<void()> work) {
  using Task = std::packaged_task<void()>;
  Task task(work);
  const auto start = [](void* given) -> void* {
    (*static_cast<Task*>(given))();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes);
  pthread_t thread{};
  const int error = pthread_create(&thread, &attributes, start, &task);
  pthread_attr_destroy(&attributes);
  if (error != 0) {
    throw OutOfMemory("this thread's stack is too small, and no other thread can be started: " +
                      std::generic_category().message(error));
  }
  pthread_join(thread, nullptr);
  task.get_future().get();
}

}  // namespace

void with_stack(int64_t bytes, absl::FunctionRef<void()> work) {
  if (free_stack() >= bytes) return work();
  // The spare room holds the thread's own variables, and lets a nested call stay on that thread.
  constexpr int64_t kSpare = 4 << 20;
  run_on_new_thread(bytes + kSpare, work);
}

}  // namespace lazyfuse::runtime
