// The programs of recently evaluated graphs.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <tuple>

#include "frontend/eval/pending.h"
#include "frontend/eval/program.h"

namespace lazyfuse::frontend {

// Any thread may use it. A growing sequence makes a new plan at every step, so it is bounded: when
// the young generation is full it becomes the old one, and what that still held is forgotten.
class PlanCache {
 public:
  // Of one generation, in words of keys, to which a program's size is roughly proportional.
  explicit PlanCache(int64_t capacity) : capacity_(capacity) {}

  // Plans and compiles on a miss, without holding up other threads.
  std::shared_ptr<const Program> get(const ir::GraphKey& graph, runtime::Backend& backend,
                                     bool fuse, const Pending* pending = nullptr);

 private:
  using Key = std::tuple<ir::GraphKey, runtime::Backend*, bool>;
  using KeyView = std::tuple<const ir::GraphKey&, runtime::Backend*, bool>;

  // These let a look-up borrow its graph.
  struct Hash : absl::Hash<KeyView> {
    using is_transparent = void;
  };
  using Generation =
      absl::flat_hash_map<Key, std::shared_ptr<const Program>, Hash, std::equal_to<>>;

  std::shared_ptr<const Program> find(const KeyView& key);
  void remember(const KeyView& key, std::shared_ptr<const Program> program);  // Needs the mutex.

  const int64_t capacity_;
  std::mutex mutex_;
  Generation young_;
  Generation old_;
  int64_t young_words_ = 0;
};

// From the cache of the process.
std::shared_ptr<const Program> program_for(const Pending& pending, Device device);

}  // namespace lazyfuse::frontend
