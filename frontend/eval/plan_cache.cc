#include "frontend/eval/plan_cache.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "frontend/eval/windows.h"
#include "frontend/settings.h"
#include "runtime/trace.h"

namespace lazyfuse::frontend {
namespace {

constexpr int64_t kWordsOfAnyEntry = 64;

PlanCache& cache_of_process() {
  static PlanCache cache(int64_t{1} << 20);
  return cache;
}

}  // namespace

std::shared_ptr<const Program> PlanCache::get(const ir::GraphKey& graph, runtime::Backend& backend,
                                              bool fuse, const Pending* pending) {
  const KeyView key(graph, &backend, fuse);
  if (Entry known = find(key); known.program && known.shifts.empty()) return known.program;
  const runtime::TraceRange range("lazyfuse: plan and compile");
  auto program = std::make_shared<const Program>(ir::decode(graph), backend, fuse, pending);
  const std::scoped_lock lock(mutex_);
  remember(key, {program});
  return program;
}

std::shared_ptr<const Program> PlanCache::get_shifted(Pending& pending, runtime::Backend& backend,
                                                      bool fuse) {
  Entry entry = find({pending.key, &backend, fuse});
  if (!entry.program) entry = share_or_make(pending, backend, fuse);
  pending.shifts = std::move(entry.shifts);
  return std::move(entry.program);
}

PlanCache::Entry PlanCache::share_or_make(const Pending& pending, runtime::Backend& backend,
                                          bool fuse) {
  const std::optional<Anchored> anchored = anchor_windows(ir::decode(pending.key));
  if (!anchored) return {get(pending.key, backend, fuse, &pending)};

  const KeyView shared_key(anchored->key, &backend, fuse);
  Entry entry = find(shared_key);
  if (!entry.program) {
    entry.program = get(pending.key, backend, fuse, &pending);
    const std::scoped_lock lock(mutex_);
    if (entry.program->can_shift()) remember(shared_key, {entry.program, anchored->anchors});
    return entry;
  }
  std::ranges::transform(anchored->anchors, entry.shifts, entry.shifts.begin(), std::minus());
  const std::scoped_lock lock(mutex_);
  remember({pending.key, &backend, fuse}, entry);
  return entry;
}

PlanCache::Entry PlanCache::find(const KeyView& key) {
  const std::scoped_lock lock(mutex_);
  if (const auto young = young_.find(key); young != young_.end()) return young->second;
  const auto old = old_.find(key);
  if (old == old_.end()) return {};
  Entry entry = old->second;
  remember(key, entry);
  return entry;
}

void PlanCache::remember(const KeyView& key, Entry entry) {
  if (young_words_ >= capacity_) {
    old_ = std::exchange(young_, {});
    young_words_ = 0;
  }
  young_.insert_or_assign(Key(key), std::move(entry));
  young_words_ += std::ssize(std::get<0>(key)) + kWordsOfAnyEntry;
}

std::shared_ptr<const Program> program_for(const Pending& pending, Device device) {
  return cache_of_process().get(pending.key, runtime::backend(device), fusion_enabled(), &pending);
}

std::shared_ptr<const Program> shifted_program_for(Pending& pending, Device device) {
  return cache_of_process().get_shifted(pending, runtime::backend(device), fusion_enabled());
}

}  // namespace lazyfuse::frontend
