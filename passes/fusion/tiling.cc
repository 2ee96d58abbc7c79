#include "passes/fusion/tiling.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "ir/plan/visits.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Range;

// It may be too large for an integer.
double volume(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies<double>{});
}

bool fits_chip(const ir::Graph& graph, const ir::Group& staged, const ir::Target& target) {
  constexpr int64_t kOtherBytes = 2048;     // The driver's, and those of a reduction.
  constexpr int64_t kCpuBytes = 128 << 10;  // A part of a core's second cache.
  int64_t bytes = 0;
  for (const auto [dtype, size] : ir::slots_of(graph, staged)) bytes += size * element_size(dtype);
  return bytes <=
         (target.is_gpu() ? target.shared_bytes / ir::kResidentStencils - kOtherBytes : kCpuBytes);
}

class Tiler {
 public:
  Tiler(const ir::Graph& graph, ir::Group& stencil, std::span<const std::vector<Tap>> taps,
        std::span<const Work> works, const ir::Target& target)
      : graph_(graph),
        stencil_(stencil),
        taps_(taps),
        works_(works),
        target_(target),
        extents_(ir::common_extents(stencil)),
        last_dim_(ir::rank(extents_) - 1) {
    for (int number = 0; number < std::ssize(stencil.stages); ++number) {
      for (const ir::Stage::Kept& kept : stencil.stages[number].kept) stage_of_[kept.id] = number;
    }
  }

  // Doubles the tile along whichever dim saves the most work, for as long as it fits.
  bool choose() {
    if (volume(extents_) > 2 * static_cast<double>(stencil_.elements)) return false;
    start_tile();
    for (double least = work(); !std::isinf(least);) {
      int best = -1;
      for (int dim = last_dim_; dim >= 0; --dim) {
        if (stencil_.cuts[dim].tile >= extents_[dim]) continue;
        stencil_.cuts[dim].tile *= 2;
        const double each = work();
        stencil_.cuts[dim].tile /= 2;
        if (each >= least) continue;
        least = each;
        best = dim;
      }
      if (best < 0) return !std::isinf(work());
      stencil_.cuts[best].tile *= 2;
    }
    return false;
  }

 private:
  // Neighbouring threads take neighbouring columns, and each a few rows, whose taps overlap.
  void start_tile() {
    constexpr int kRowsInCell = 4;
    stencil_.cuts.assign(extents_.size(), {});
    stencil_.cuts.back().tile = static_cast<int64_t>(
        std::bit_ceil<uint64_t>(std::min<int64_t>(extents_[-1], ir::kWarpSize)));
    for (int dim = last_dim_ - 1; dim >= 0; --dim) {
      if (extents_[dim] < 4 * kRowsInCell) continue;
      stencil_.cuts[dim].tile = stencil_.cuts[dim].grain = kRowsInCell;
      return;
    }
  }

  // Each region holds the tile, and all that the later regions read. Gives the widest.
  int64_t spread_reach(int dim, Range Drift::* kind) {
    const ir::Cut& cut = stencil_.cuts[dim];
    std::vector<ir::Stage>& stages = stencil_.stages;
    for (ir::Stage& stage : stages) stage.reach[dim] = {};
    if (cut.tile >= extents_[dim]) return cut.tile;
    int64_t widest = 0;
    for (auto number = std::ssize(stages) - 1; number >= 0; --number) {
      Range& own = stages[number].reach[dim];
      own = {-ir::round_up(-own.low, cut.grain), ir::round_up(own.high, cut.grain)};
      widest = std::max(widest, cut.tile + own.high - own.low);
      for (const Tap& tap : taps_[number]) {
        const Range drift = tap.drifts[dim].*kind;
        Range& reach = stages[stage_of_.at(tap.source)].reach[dim];
        reach = {std::min(reach.low, own.low + drift.low),
                 std::max(reach.high, own.high + drift.high)};
      }
    }
    return widest;
  }

  void choose_reach(int dim) {
    const auto is_whole = [&](const ir::Stage& stage) { return stage.shape[dim] == extents_[dim]; };
    const int64_t wrapped = spread_reach(dim, &Drift::wrapped);
    const int64_t plain = spread_reach(dim, &Drift::plain);
    // A region that went all the way round would hold some elements twice.
    stencil_.cuts[dim].wraps =
        wrapped < std::min(plain, extents_[dim]) && std::ranges::all_of(stencil_.stages, is_whole);
    if (stencil_.cuts[dim].wraps) spread_reach(dim, &Drift::wrapped);
  }

  // Of the present tile; infinite if that is too large.
  double work() {
    constexpr double kMostInRegion = 8192;
    for (ir::Stage& stage : stencil_.stages) stage.reach.resize(extents_.size());
    for (int dim = 0; dim <= last_dim_; ++dim) choose_reach(dim);
    for (const ir::Stage& stage : stencil_.stages) {
      if (volume(stage.region(stencil_.cuts)) > kMostInRegion) return INFINITY;
    }
    return fits_chip(graph_, stencil_, target_) ? work_of_stencil(stencil_, works_) : INFINITY;
  }

  const ir::Graph& graph_;
  ir::Group& stencil_;
  std::span<const std::vector<Tap>> taps_;
  std::span<const Work> works_;
  const ir::Target& target_;
  Shape extents_;
  int last_dim_;
  absl::flat_hash_map<Id, int> stage_of_;
};

}  // namespace

bool choose_tile(const ir::Graph& graph, ir::Group& stencil, std::span<const std::vector<Tap>> taps,
                 std::span<const Work> works, const ir::Target& target) {
  return Tiler(graph, stencil, taps, works, target).choose();
}

// A CPU takes one vector of items. A GPU takes up to 16, whose threads share no bank of shared
// memory in most shuffles, or enough short ones to fill a block.
bool choose_items_in_tile(const ir::Graph& graph, ir::Group& batch, const ir::Target& target) {
  constexpr int64_t kElementsInBlock = 1024;
  const int64_t length = batch.elements / batch.stages[0].shape[0];
  const int64_t least = target.vector_bytes / element_size(float32);
  int64_t tile = least;
  if (target.is_gpu()) {
    tile = static_cast<int64_t>(std::bit_floor<uint64_t>(kElementsInBlock / length));
    tile = std::clamp<int64_t>(tile, 16, ir::kWarpSize);
  }
  for (ir::Stage& stage : batch.stages) stage.reach.resize(1);
  for (; tile >= least; tile /= 2) {
    batch.cuts = {{.tile = tile}};
    if (fits_chip(graph, batch, target)) return true;
  }
  return false;
}

}  // namespace lazyfuse::passes
