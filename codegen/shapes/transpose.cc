// A map whose inputs lie in memory along another dim than its outputs. Each block reads a tile
// along that dim into shared memory, and then visits it along the last one.
#include <algorithm>
#include <bit>

#include "codegen/shapes/shapes.h"
#include "codegen/writer.h"

namespace lazyfuse::codegen {
namespace {

using ir::ceil_div;
using ir::Index;

constexpr int kTileElements = 4096;
constexpr int kLeastHeight = 4;
// One more element in each column spreads a row over the banks.
constexpr int kPaddedTileElements = kTileElements + kTileElements / kLeastHeight;

class TransposeKernel {
 public:
  TransposeKernel(const Job& job, const Transposition& plan, int lanes)
      : job_(job),
        plan_(plan),
        lanes_(lanes),
        writer_(job, plan.shape, job.target.is_gpu() ? kBlockThreads : 1, lanes),
        b_(writer_.builder) {
    for (const StridedRead& read : plan.reads) {
      tiles_.push_back(b_.shared_array(job.graph()[read.id].dtype, kPaddedTileElements));
    }
  }

  ir::Launch write() && {
    const int width = std::max(power_of_two(plan_.shape[-1], 64),
                               kTileElements / power_of_two(plan_.shape[plan_.dim], kTileElements));
    width_ = std::min(width, kTileElements / kLeastHeight);
    height_ = kTileElements / width_;
    Shape grid = plan_.shape;
    grid[-1] = ceil_div(grid[-1], width_);
    grid[plan_.dim] = ceil_div(grid[plan_.dim], height_);
    const int64_t tiles = ir::numel(grid);
    const int64_t least = job_.target.is_gpu() ? 1 : kCpuBlockElements / kTileElements;
    const int64_t tiles_per_block = std::max(least, ceil_div(tiles, most_blocks(job_)));

    const Val share = b_.size(tiles_per_block);
    const Val start = b_.block() * share;
    b_.loop(start, min(start + share, b_.size(tiles)), 1, [&](Val tile) {
      locate(tile, grid);
      walk_tile(plan_.dim, [&](std::span<const Spot> spots) { fill(spots); });
      b_.barrier();
      walk_tile(last_dim(), [&](std::span<const Spot> spots) { visit(spots); });
      b_.barrier();
    });
    return std::move(writer_).finish(ceil_div(tiles, tiles_per_block));
  }

 private:
  struct Spot {
    Cell cell;
    Val in_tile;  // Where its first lane is in shared memory.
  };

  int last_dim() const { return ir::rank(plan_.shape) - 1; }

  void locate(Val tile, const Shape& grid) {
    corner_.resize(grid.size());
    for (int dim = last_dim(); dim > 0; --dim) {
      const Val rest = b_.divide(tile, grid[dim]);
      corner_[dim] = tile - rest * b_.size(grid[dim]);
      tile = rest;
    }
    corner_[0] = tile;
    corner_[plan_.dim] = corner_[plan_.dim] * b_.size(height_);
    corner_.back() = corner_.back() * b_.size(width_);
  }

  // Goes over the tile with neighbouring threads and lanes along the dim `fast`.
  void walk_tile(int fast, absl::FunctionRef<void(std::span<const Spot>)> use) {
    const bool along_rows = fast == last_dim();
    const int slow = along_rows ? plan_.dim : last_dim();
    const int run = along_rows ? width_ : height_;
    const Val fast_room = min(b_.size(plan_.shape[fast]) - corner_[fast], b_.size(run));
    const Val slow_room =
        min(b_.size(plan_.shape[slow]) - corner_[slow], b_.size(kTileElements / run));
    pitch_ = b_.size(height_ + 1);
    const auto spot = [&](Val along, Val across, std::optional<Val> valid) {
      std::vector<Val> coordinates = corner_;
      coordinates[fast] = corner_[fast] + along;
      coordinates[slow] = corner_[slow] + across;
      const Val in_tile = along_rows ? along * pitch_ + across : across * pitch_ + along;
      return Spot{{place(coordinates, fast), lanes_, valid}, in_tile};
    };

    if (!job_.target.is_gpu()) {
      b_.loop(b_.number(0), slow_room, 1, [&](Val across) {
        b_.loop(b_.number(0), fast_room, lanes_,
                [&](Val along) { use(std::array{spot(along, across, {})}); });
      });
      return;
    }
    const Val run_mask = b_.size(run - 1);
    const Val run_shift = b_.size(std::countr_zero<unsigned>(run)) & 31;
    const int stride = kBlockThreads * lanes_;
    const int batch = std::clamp(16 / lanes_, 1, 8);
    b_.loop(b_.thread() * lanes_, slow_room << run_shift, stride * batch, [&](Val first) {
      std::vector<Spot> spots;
      for (int k = 0; k < batch; ++k) {
        const Val along = (first + k * stride) & run_mask;
        const Val across = (first + k * stride) >> run_shift;
        const Val valid = (along < fast_room) & (across < slow_room);
        spots.push_back(spot(select(valid, along, 0), select(valid, across, 0), valid));
      }
      use(spots);
    });
  }

  ir::Place place(const std::vector<Val>& coordinates, int fast) {
    ir::Place place;
    for (int dim = 0; dim <= last_dim(); ++dim) {
      const int lanes = dim == fast ? lanes_ : 1;
      const Index start =
          writer_.indexer.variable(coordinates[dim], {0, plan_.shape[dim] - lanes}, lanes);
      place.push_back(start + writer_.indexer.lane(lanes));
    }
    return place;
  }

  void fill(std::span<const Spot> spots) {
    for (size_t i = 0; i < tiles_.size(); ++i) {
      const StridedRead& read = plan_.reads[i];
      std::vector<Val> loaded;
      for (const Spot& spot : spots) {
        loaded.push_back(writer_.elements.load(read.id, read.position(spot.cell.place)));
      }
      for (size_t k = 0; k < spots.size(); ++k) {
        b_.when(spots[k].cell.valid, [&] { b_.store(tiles_[i], spots[k].in_tile, loaded[k]); });
      }
    }
  }

  void visit(std::span<const Spot> spots) {
    std::vector<Cell> cells;
    for (const Spot& spot : spots) {
      const Val lanes = spot.in_tile + b_.lane_index(lanes_) * pitch_;
      for (size_t i = 0; i < tiles_.size(); ++i) {
        const StridedRead& read = plan_.reads[i];
        writer_.elements.provide_load(read.id, read.position(spot.cell.place),
                                      b_.load(tiles_[i], lanes));
      }
      cells.push_back(spot.cell);
    }
    writer_.visit(cells);
  }

  const Job& job_;
  const Transposition& plan_;
  int lanes_;
  Writer writer_;
  Builder& b_;
  std::vector<int> tiles_;
  int width_ = 0;   // Of a tile, along the last dim,
  int height_ = 0;  // and along the other.
  Val pitch_;
  std::vector<Val> corner_;
};

}  // namespace

ir::Launch lower_transpose(const Job& job, Transposition transposition, int lanes) {
  constexpr int64_t kMostSharedBytes = 48 * 1024;
  int64_t bytes = 0;
  std::erase_if(transposition.reads, [&](const StridedRead& read) {
    bytes += kPaddedTileElements * element_size(job.graph()[read.id].dtype);
    return bytes > kMostSharedBytes;
  });
  const Shape& shape = transposition.shape;
  if (shape[-1] % lanes != 0 || shape[transposition.dim] % lanes != 0) lanes = 1;
  return TransposeKernel(job, transposition, lanes).write();
}

}  // namespace lazyfuse::codegen
