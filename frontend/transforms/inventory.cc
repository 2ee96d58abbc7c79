#include "lazyfuse/inventory.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <new>

#include "frontend/record.h"
#include "frontend/recording.h"

namespace lazyfuse::detail {

bool Inventory::matches(const Inventory& other) const {
  const auto node = [](const Tensor* leaf) { return Access::node(*leaf).get(); };
  const auto count = [](const int64_t* steps) { return *steps; };
  const auto place = [](const Generator* generator) {
    return std::pair(Access::seed(*generator), Access::offset(*generator));
  };
  const std::scoped_lock lock(frontend::generators_mutex());
  return plain == other.plain && options == other.options &&
         std::ranges::equal(leaves, other.leaves, {}, node, node) &&
         std::ranges::equal(counts, other.counts, {}, count, count) &&
         std::ranges::equal(generators, other.generators, {}, place, place);
}

void Inventory::note_overlaps(std::span<const Extent> extents) {
  for (size_t i = 0; i < extents.size(); ++i) {
    for (const auto& [start, size] : extents.first(i)) {
      overlaps |= start < extents[i].first + extents[i].second && extents[i].first < start + size;
    }
  }
  add(overlaps);
}

std::shared_ptr<void> Inventory::scratch(size_t bytes, size_t alignment) {
  const std::align_val_t aligned{alignment};
  return {std::memset(operator new(bytes, aligned), 0, bytes),
          [aligned](void* memory) { operator delete(memory, aligned); }};
}

// Its birth shows whether a function has assigned to it.
void Inventory::add(const Generator& generator) {
  add(Access::birth(generator).scope);
  generators.push_back(const_cast<Generator*>(&generator));
}

void Inventory::add(const Sgd& optimizer) {
  optimizers.push_back(&optimizer);
  const auto [lr, momentum, weight_decay] = optimizer.options;
  options.insert(options.end(), {lr, momentum, weight_decay});
  add(optimizer.birth_.scope);
  add(optimizer.adjust != nullptr);
  add(optimizer.options.momentum != 0);
  add(optimizer.velocities_);
}

// Leaves with the same count of steps share their numbers, so a recording depends on which do.
void Inventory::add(const AdamW& optimizer) {
  optimizers.push_back(&optimizer);
  const auto [lr, beta1, beta2, eps, weight_decay] = optimizer.options;
  options.insert(options.end(), {lr, beta1, beta2, eps, weight_decay});
  add(optimizer.birth_.scope);
  add(optimizer.adjust != nullptr);
  add(optimizer.means_);
  for (const auto& [path, square] : optimizer.squares_) add(square);
  counts.push_back(const_cast<int64_t*>(&optimizer.steps_));
  absl::InlinedVector<int64_t, 4> distinct;
  for (const auto& [path, steps] : optimizer.steps_of_leaves_) {
    counts.push_back(const_cast<int64_t*>(&steps));
    const auto same = std::ranges::find(distinct, steps);
    add(static_cast<int>(same - distinct.begin()));
    if (same == distinct.end()) distinct.push_back(steps);
  }
}

}  // namespace lazyfuse::detail
