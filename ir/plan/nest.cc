#include "ir/plan/nest.h"

#include <algorithm>
#include <bit>

namespace lazyfuse::ir {
namespace {

constexpr int kShortestSide = 16;

// Its lines may run along either side, and each has 16 bytes to spare.
int64_t slab_bytes(DType dtype, int64_t height, int64_t width) {
  return height * width * element_size(dtype) + 16 * std::max(height, width);
}

}  // namespace

std::vector<bool> find_nested(const Graph& graph) {
  std::vector<bool> is_nested(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    const Value& value = graph[id];
    is_nested[id] = value.op == Op::tile_product ||
                    (is_elementwise(value.op) && std::ranges::any_of(value.operands, [&](Id other) {
                       return is_nested[other];
                     }));
  }
  return is_nested;
}

int NestFactor::slab_width() const {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::max<int64_t>(width, kShortestSide)));
}

// The longest step that leaves room for two blocks, so that one computes while the other loads.
int nest_step(std::span<const NestFactor> products, std::optional<NestFactor> last,
              const Target& target) {
  constexpr int64_t kForTotals = 1024;
  // The sums of the last product leave through the memory of the slabs.
  if (last && kForTotals + kNestTile * (last->slab_width() + 8) *
                               std::max<int64_t>(element_size(last->dtype), 4) >
                  target.shared_bytes) {
    return 0;
  }
  for (int step = kNestTile;; step /= 2) {
    int64_t bytes = kForTotals + int64_t{kMostNestColumns} * step * element_size(float64);
    for (const NestFactor& factor : products) {
      bytes += slab_bytes(factor.dtype, kNestTile, factor.slab_width()) +
               slab_bytes(factor.dtype, step, factor.slab_width());
    }
    if (last) {
      bytes += slab_bytes(last->dtype, step, last->slab_width());
      // Without tensor cores, the terms pass through shared memory too.
      if (!target.keeps_narrow(last->dtype)) bytes += slab_bytes(last->dtype, kNestTile, step);
    }
    if (2 * bytes <= target.shared_bytes) return step;
    if (step == kShortestSide) return bytes <= target.shared_bytes ? step : 0;
  }
}

}  // namespace lazyfuse::ir
