#include "lazyfuse/inventory.h"

#include <algorithm>
#include <map>

#include "frontend/record.h"
#include "frontend/recording.h"

namespace lazyfuse::detail {
namespace {

void append_bytes(std::string& to, const auto& value) {
  to.append(reinterpret_cast<const char*>(&value), sizeof value);
}

}  // namespace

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

// Its birth shows whether a function has assigned to it.
void Inventory::add(const Generator& generator) {
  add(Access::birth(generator).scope);
  generators.push_back(const_cast<Generator*>(&generator));
}

void Inventory::add(const Sgd& optimizer) {
  optimizers.push_back(&optimizer);
  append_bytes(options, optimizer.options);
  add(optimizer.birth_.scope);
  add(optimizer.options.momentum != 0);
  add(optimizer.velocities_);
}

// Leaves with the same count of steps share their numbers, so a recording depends on which do.
void Inventory::add(const AdamW& optimizer) {
  optimizers.push_back(&optimizer);
  append_bytes(options, optimizer.options);
  add(optimizer.birth_.scope);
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
