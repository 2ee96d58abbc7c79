#include "ir/plan/lifetimes.h"

#include <algorithm>

namespace lazyfuse::ir {

std::vector<int> share_slots(std::span<const Lifetime> lifetimes) {
  std::vector<Lifetime> tenants;  // The latest of each slot.
  std::vector<int> slots;
  for (const Lifetime& next : lifetimes) {
    const auto free = std::ranges::find_if(tenants, [&](const Lifetime& tenant) {
      return tenant.dtype == next.dtype && tenant.end <= next.start;
    });
    slots.push_back(static_cast<int>(free - tenants.begin()));
    (free == tenants.end() ? tenants.emplace_back() : *free) = next;
  }
  return slots;
}

}  // namespace lazyfuse::ir
