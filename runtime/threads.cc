#include "runtime/threads.h"

#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>
#include <memory>
#include <mutex>

namespace lazyfuse::runtime {
namespace {

// A launch holds on to its arena, so another thread may replace it meanwhile.
struct Pool {
  std::mutex mutex;
  std::shared_ptr<tbb::task_arena> arena =
      std::make_shared<tbb::task_arena>(tbb::info::default_concurrency());
};

Pool& pool() {
  static Pool pool;
  return pool;
}

std::shared_ptr<tbb::task_arena> current_arena() {
  const std::scoped_lock lock(pool().mutex);
  return pool().arena;
}

}  // namespace

int thread_count() { return current_arena()->max_concurrency(); }

void set_thread_count(int count) {
  auto arena = std::make_shared<tbb::task_arena>(std::min(count, tbb::info::default_concurrency()));
  const std::scoped_lock lock(pool().mutex);
  pool().arena.swap(arena);
}

void parallel_for(int64_t count, absl::FunctionRef<void(int64_t, int64_t)> body) {
  if (count == 0) return;
  const auto arena = count == 1 ? nullptr : current_arena();
  if (arena == nullptr || arena->max_concurrency() == 1) return body(0, count);
  arena->execute([&] {
    // Isolated, or a host that cancels its own tasks would leave a tensor half written.
    tbb::task_group_context context(tbb::task_group_context::isolated);
    tbb::parallel_for(
        tbb::blocked_range<int64_t>(0, count),
        [&](const tbb::blocked_range<int64_t>& range) { body(range.begin(), range.end()); },
        context);
  });
}

}  // namespace lazyfuse::runtime
