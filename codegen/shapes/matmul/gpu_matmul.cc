// The GPU's matmul kernel. A block is a square of threads, each with a small patch of the tile's
// sums in registers. It steps along the inner dim; while it multiplies one slab of each factor from
// shared memory, the loads of the next are in flight.
#include <algorithm>

#include "codegen/shapes/matmul/slab_loader.h"
#include "codegen/shapes/shapes.h"

namespace lazyfuse::codegen {
namespace {

constexpr int kSide = 16;            // Threads along each side of the block.
constexpr int kDepth = 16;           // Of a slab, along the inner dim.
constexpr int kLongSlabBytes = 512;  // The same for a small product.
constexpr int kLanes = 4;
static_assert(kSide * kSide == kBlockThreads && ir::Product::kSpanUnit % kDepth == 0);

// How many rows and columns of the tile each thread takes.
struct Patch {
  int rows;
  int columns;
  int depth = kDepth;
};

// Large patches do the most arithmetic for each load, but their tiles may be too few for the GPU.
Patch choose_patch(const Job& job) {
  const Shape& shape = job.graph()[job.group.leader].shape;
  const auto patch = [&](int most) {
    const auto share = [&](int64_t extent) {
      if (extent <= 2 * kSide) return static_cast<int>(ir::ceil_div(extent, kSide));
      return extent <= int64_t{kSide} * kLanes ? kLanes : most;
    };
    return Patch{share(shape[1]), share(shape[2])};
  };
  const auto blocks = [&](Patch each) {
    return shape[0] * ir::ceil_div(shape[1], int64_t{kSide} * each.rows) *
           ir::ceil_div(shape[2], int64_t{kSide} * each.columns);
  };
  // A small product mostly waits for its loads, so it takes many blocks and few rounds.
  if (blocks(Patch{1, 1}) <= job.target.multiprocessors) {
    const int64_t inner = ir::ProductSizes(job.graph(), job.graph()[job.group.leader]).inner;
    const auto longest = static_cast<int>(kLongSlabBytes / element_size(Tile::sum_dtype(job)));
    return {1, 1, inner <= kDepth ? kDepth : inner <= longest / 2 ? longest / 2 : longest};
  }
  const Patch large = patch(2 * kLanes);
  const bool fits_registers = element_size(Tile::sum_dtype(job)) == 4;
  return fits_registers && blocks(large) >= job.target.enough_blocks() ? large : patch(kLanes);
}

// With long slabs, both factors load whole vectors or neither does, so that sizes share kernels.
bool loads_vectors(const Tile& tile, Patch patch) {
  const auto is_whole = [&](const Factor& factor) {
    return (factor.along_inner ? tile.sizes.inner : factor.extent) % kLanes == 0;
  };
  return patch.depth == kDepth || (is_whole(tile.left) && is_whole(tile.right));
}

// One factor's way through shared memory, which holds two slabs of [inner][outer].
class Slabs {
 public:
  // `seat` is the thread's position along the block's side.
  Slabs(const Factor& factor, Val seat, int depth, bool may_use_vectors)
      : b_(*seat.builder),
        along_inner_(factor.along_inner),
        depth_(depth),
        share_(factor.side / kSide),
        run_(std::min(share_, kLanes)),
        pitch_(factor.side + kLanes),  // Spreads a transposing store over the banks.
        array_(b_.shared_array(factor.dtype, int64_t{2} * depth * pitch_)),
        seat_(seat),
        loader_(factor, depth, may_use_vectors ? kLanes : 1) {}

  int run() const { return run_; }
  int runs() const { return share_ / run_; }
  // Where a thread's first run of neighbours starts in the tile, and how far apart its runs are.
  Val first() const { return seat_ * run_; }
  int gap() const { return kSide * run_; }

  void fetch(Val start, Val /*slab*/) { loader_.fetch(start); }

  void stash(Val start, Val slab) {
    loader_.unload(start, [&](const Spot& spot, Val values) {
      Val outer = spot.line + spot.more_lines;
      Val inner = spot.along + spot.more_along;
      if (!along_inner_) std::swap(outer, inner);
      const Val position = cast((slab * depth_ + inner) * pitch_ + outer, int64);
      if (!along_inner_) return b_.store(array_, position, values, true);
      for (int lane = 0; lane < values.lanes(); ++lane) {
        b_.store(array_, position + lane * pitch_, extract(values, lane));
      }
    });
  }

  // The elements that the thread's patch needs at one step of a slab.
  std::vector<Val> read(Val slab, int step) const {
    // LLVM folds a constant into an address only if the sum is as wide as the address.
    const Val start = cast(slab * (depth_ * pitch_) + first(), int64);
    std::vector<Val> vectors(runs());
    for (int n = 0; n < runs(); ++n) {
      vectors[n] = b_.load(array_, start + (step * pitch_ + n * gap()), run_, true);
    }
    return vectors;
  }

 private:
  Builder& b_;
  bool along_inner_;
  int depth_;
  int share_;  // Of the outer dim, for each thread.
  int run_;
  int pitch_;
  int array_;
  Val seat_;
  SlabLoader loader_;
};

class GpuMatmulKernel {
 public:
  GpuMatmulKernel(const Job& job, Patch patch, bool may_use_vectors)
      : job_(job),
        patch_(patch),
        may_use_vectors_(may_use_vectors),
        writer_(job, job.graph()[job.group.leader].shape, kBlockThreads, kLanes),
        b_(writer_.builder),
        tile_(job, writer_, kSide * patch.rows, kSide * patch.columns),
        // A warp sits 4 by 8, so each of its reads of a slab takes at most 128 distinct bytes.
        left_(tile_.left, ((b_.thread() >> 3) & 3) | ((b_.thread() >> 6) << 2), patch.depth,
              may_use_vectors && loads_vectors(tile_, patch)),
        right_(tile_.right, (b_.thread() & 7) | ((b_.thread() >> 2) & 8), patch.depth,
               may_use_vectors && loads_vectors(tile_, patch)) {}

  ir::Launch write() && {
    for (int n = 0; n < patch_.rows * right_.runs(); ++n) {
      sums_.push_back(b_.variable(tile_.zeros(right_.run())));
    }
    Pipeline{patch_.depth}.run(tile_, left_, right_, [&](Val slab) { multiply(slab); });
    deliver();
    return std::move(writer_).finish(tile_.blocks);
  }

 private:
  void multiply(Val slab) {
    std::vector<Val> sums(sums_.size());
    std::ranges::transform(sums_, sums.begin(), [&](Val sum) { return b_.read(sum); });
    for (int step = 0; step < patch_.depth; ++step) {
      const std::vector<Val> rows = left_.read(slab, step);
      const std::vector<Val> columns = right_.read(slab, step);
      auto sum = sums.begin();
      for (int row = 0; row < patch_.rows; ++row) {
        const Val a = extract(rows[row / left_.run()], row % left_.run());
        for (const Val b : columns) {
          *sum = multiply_add(job_.target, a, b, *sum);
          ++sum;
        }
      }
    }
    for (size_t n = 0; n < sums.size(); ++n) b_.assign(sums_[n], sums[n]);
  }

  // A loop, so that the maps are written out for one row of the patch only. Registers have no
  // index, so each round takes the first row and moves the others up.
  void deliver() {
    const int lanes =
        may_use_vectors_ && tile_.sizes.columns % right_.run() == 0 ? right_.run() : 1;
    b_.loop(b_.number(0), b_.number(patch_.rows), 1, [&](Val n) {
      const Val within_run = n & (left_.run() - 1);
      const Val row = tile_.left.first + left_.first() + (n - within_run) * kSide + within_run;
      for (int k = 0; k < patch_.columns; k += lanes) {
        const int run = k / right_.run();
        const int lane = k % right_.run();
        const Val column = tile_.right.first + right_.first() + (run * right_.gap() + lane);
        const Val row_is_inside = row < b_.size(tile_.sizes.rows);
        b_.when(row_is_inside & (column < b_.size(tile_.sizes.columns)),
                [&] { tile_.deliver(row, column, extract(b_.read(sums_[run]), lane, lanes)); });
      }
      for (size_t from = right_.runs(); from < sums_.size(); ++from) {
        b_.assign(sums_[from - right_.runs()], b_.read(sums_[from]));
      }
    });
  }

  const Job& job_;
  Patch patch_;
  bool may_use_vectors_;
  Writer writer_;
  Builder& b_;
  Tile tile_;
  Slabs left_;
  Slabs right_;
  std::vector<Val> sums_;  // Variables: the runs of the patch's first row, then of the next.
};

}  // namespace

ir::Launch lower_gpu_matmul(const Job& job, int lanes) {
  const ir::Id factor = job.graph()[job.group.leader].operands[0];
  if (job.target.keeps_narrow(job.graph()[factor].dtype))
    return lower_tensor_core_matmul(job, lanes);
  return GpuMatmulKernel(job, choose_patch(job), lanes > 1).write();
}

}  // namespace lazyfuse::codegen
