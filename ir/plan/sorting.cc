#include "ir/plan/sorting.h"

#include <algorithm>
#include <bit>

namespace lazyfuse::ir {

bool is_sifted(const Runs& runs) {
  // Each group holds a key, and one block does not stream a run that many could share.
  return runs.kept <= kSieveGroups / 2 && runs.length >= int64_t{kSieveGroups} * 2 &&
         runs.length <= 65536;
}

int64_t sort_slots(const Runs& runs) {
  if (!is_sifted(runs)) return runs.length;
  const int64_t in_group = round_up(ceil_div(runs.length, kSieveGroups), kWidestSieveVector);
  return std::min(runs.length, runs.kept * in_group);
}

int64_t most_sort_slots(const Target& target) {
  constexpr int64_t kSlotBytes = 24;  // Two copies of a key of 64 bits and a position of 32.
  constexpr int64_t kOtherBytes = 8192;
  if (!target.is_gpu()) return 4096;
  return static_cast<int64_t>(
      std::bit_floor<uint64_t>((target.shared_bytes - kOtherBytes) / kSlotBytes));
}

}  // namespace lazyfuse::ir
