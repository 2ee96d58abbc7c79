#include "frontend/eval/plan_cache.h"

#include <utility>

#include "frontend/settings.h"
#include "runtime/trace.h"

namespace lazyfuse::frontend {
namespace {

constexpr int64_t kWordsOfAnyEntry = 64;

}  // namespace

std::shared_ptr<const Program> PlanCache::get(const ir::GraphKey& graph, runtime::Backend& backend,
                                              bool fuse, const Pending* pending) {
  const KeyView key(graph, &backend, fuse);
  if (auto known = find(key)) return known;
  const runtime::TraceRange range("lazyfuse: plan and compile");
  auto program = std::make_shared<const Program>(ir::decode(graph), backend, fuse, pending);
  const std::scoped_lock lock(mutex_);
  remember(key, program);
  return program;
}

std::shared_ptr<const Program> PlanCache::find(const KeyView& key) {
  const std::scoped_lock lock(mutex_);
  if (const auto young = young_.find(key); young != young_.end()) return young->second;
  const auto old = old_.find(key);
  if (old == old_.end()) return nullptr;
  std::shared_ptr<const Program> program = old->second;
  remember(key, program);
  return program;
}

void PlanCache::remember(const KeyView& key, std::shared_ptr<const Program> program) {
  if (young_words_ >= capacity_) {
    old_ = std::exchange(young_, {});
    young_words_ = 0;
  }
  young_.emplace(Key(key), std::move(program));
  young_words_ += std::ssize(std::get<0>(key)) + kWordsOfAnyEntry;
}

std::shared_ptr<const Program> program_for(const Pending& pending, Device device) {
  static PlanCache cache(int64_t{1} << 20);
  return cache.get(pending.key, runtime::backend(device), fusion_enabled(), &pending);
}

}  // namespace lazyfuse::frontend
