// The programs of recently evaluated graphs.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <tuple>
#include <vector>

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

  // The same, but the program may be that of a graph whose slices of inputs lie elsewhere (see
  // windows.h). Then this sets `pending.shifts`.
  std::shared_ptr<const Program> get_shifted(Pending& pending, runtime::Backend& backend,
                                             bool fuse);

 private:
  struct Entry {
    std::shared_ptr<const Program> program{};
    std::vector<int64_t>
        shifts{};  // Under an anchored key, the anchors of the program's own graph.
  };
  using Key = std::tuple<ir::GraphKey, runtime::Backend*, bool>;
  using KeyView = std::tuple<const ir::GraphKey&, runtime::Backend*, bool>;

  // These let a look-up borrow its graph.
  struct Hash : absl::Hash<KeyView> {
    using is_transparent = void;
  };
  using Generation = absl::flat_hash_map<Key, Entry, Hash, std::equal_to<>>;

  Entry share_or_make(const Pending& pending, runtime::Backend& backend, bool fuse);
  Entry find(const KeyView& key);
  void remember(const KeyView& key, Entry entry);  // Needs the mutex.

  const int64_t capacity_;
  std::mutex mutex_;
  Generation young_;
  Generation old_;
  int64_t young_words_ = 0;
};

// From the cache of the process.
std::shared_ptr<const Program> program_for(const Pending& pending, Device device);
std::shared_ptr<const Program> shifted_program_for(Pending& pending, Device device);

}  // namespace lazyfuse::frontend
