// The GPU's matmul kernel for 16-bit floats and 8-bit integers. Slabs pass through shared memory as
// in the plain kernel, but they keep their dtype and their order, and whole warps multiply them.
#include <algorithm>
#include <bit>
#include <numeric>

#include "codegen/shapes/matmul/fragments.h"

namespace lazyfuse::codegen {
namespace {

using ir::kWarpSize;

struct Schedule {
  int rows;  // Of the tile.
  int columns;
  int warps_down;
  int warps_across;
  int depth_bytes;  // Of a slab.
  int resident_blocks;

  int threads() const { return warps_down * warps_across * kWarpSize; }
};

// Whether a factor's loads are sure to be few, with nothing to compute before they are stashed.
bool is_plain(const Job& job, ir::Id id) {
  const Shape& shape = job.graph()[id].shape;
  if (shape[1] % kVectorBytes != 0 || shape[2] % kVectorBytes != 0) return false;
  for (; !job.reads(id); id = job.graph()[id].operands[0]) {
    const ir::Op op = job.graph()[id].op;
    if (op != ir::Op::reshape && op != ir::Op::permute && op != ir::Op::expand) return false;
  }
  return true;
}

// The largest tile of which there are enough for the GPU. The first takes nearly all registers.
Schedule choose_schedule(const Job& job) {
  const ir::Value& matmul = job.graph()[job.group.leader];
  const auto fills_gpu = [&](const Schedule& schedule, int waves) {
    const Shape& shape = matmul.shape;
    const int64_t tiles =
        ir::ceil_div(shape[1], schedule.rows) * ir::ceil_div(shape[2], schedule.columns);
    return 2 * shape[1] > schedule.rows && 2 * shape[2] > schedule.columns &&
           shape[0] * tiles >= waves * job.target.enough_blocks();
  };
  constexpr Schedule kLarge{128, 256, 2, 4, 128, 1};
  constexpr Schedule kMedium{128, 128, 2, 4, 64, 2};
  constexpr Schedule kSmall{64, 64, 2, 2, 64, 0};
  const bool is_deep = ir::ProductSizes(job.graph(), matmul).span >= 1024;
  if (job.target.shared_bytes >= (144 << 10) && is_deep && fills_gpu(kLarge, 3) &&
      is_plain(job, matmul.operands[0]) && is_plain(job, matmul.operands[1])) {
    return kLarge;
  }
  return fills_gpu(kMedium, 1) ? kMedium : kSmall;
}

class TensorCoreKernel {
 public:
  TensorCoreKernel(const Job& job, const Schedule& schedule, int lanes)
      : schedule_(schedule),
        lanes_(std::min(lanes, 8)),
        writer_(job, job.graph()[job.group.leader].shape, schedule.threads(), lanes_),
        b_(writer_.builder),
        tile_(job, writer_, schedule.rows, schedule.columns),
        depth_(schedule.depth_bytes / static_cast<int>(element_size(tile_.left.dtype))),
        bands_down_(schedule.rows / schedule.warps_down / kBand),
        bands_across_(schedule.columns / schedule.warps_across / kBand),
        warp_row_(b_.thread() >> std::countr_zero<unsigned>(schedule.warps_across * kWarpSize)),
        first_column_(((b_.thread() >> 5) & (schedule.warps_across - 1)) * (bands_across_ * kBand)),
        left_(tile_.left, depth_, 2, lanes > 1),
        right_(tile_.right, depth_, 2, lanes > 1) {}

  ir::Launch write() && {
    for (int n = 0; n < bands_down_ * bands_across_ * 2; ++n) {
      sums_.push_back(b_.variable(tile_.zeros(4)));
    }
    walk_slabs(tile_, depth_, left_, right_, [&](Val slab) { multiply(slab); });
    deliver();
    ir::Launch launch = std::move(writer_).finish(tile_.blocks);
    launch.kernel.resident_blocks = schedule_.resident_blocks;
    return launch;
  }

 private:
  void multiply(Val slab) {
    for (int step = 0; step < schedule_.depth_bytes / kStepBytes; ++step) {
      const std::vector<Val> columns = right_.read(slab, first_column_, bands_across_, step);
      std::span<const Val> sums = sums_;
      for (const Val a : left_.read(slab, warp_row_ * (bands_down_ * kBand), bands_down_, step)) {
        multiply_bands(a, columns, sums);
        sums = sums.subspan(2 * columns.size());
      }
    }
  }

  // A thread's sums are scattered, so they pass through shared memory, a band of each warp at a
  // time. It is a loop, so that the maps are written out once. Registers have no index, so each
  // round takes the first band and moves the others up.
  void deliver() {
    const int rows = schedule_.warps_down * kBand;
    const int pitch = schedule_.columns + 8;
    const int array = b_.shared_array(tile_.dtype, int64_t{rows} * pitch);
    const auto lanes = static_cast<int>(std::gcd(tile_.sizes.columns, lanes_));
    const int in_band = 2 * bands_across_;
    b_.loop(b_.number(0), b_.number(bands_down_), 1, [&](Val band) {
      for (int n = 0; n < in_band; ++n) {
        for (int lane = 0; lane < 4; ++lane) {
          const Val row = warp_row_ * kBand + left_.outer_of((b_.thread() >> 2) & 7, lane / 2);
          const Val column = right_.outer_of((b_.thread() & 3) * 2 + lane % 2, n % 2);
          const Val position = cast(row * pitch + first_column_ + column, int64) + n / 2 * kBand;
          b_.store(array, position, extract(b_.read(sums_[n]), lane));
        }
      }
      for (size_t from = in_band; from < sums_.size(); ++from) {
        b_.assign(sums_[from - in_band], b_.read(sums_[from]));
      }
      b_.barrier();
      const Val end = b_.number(rows * schedule_.columns);
      b_.loop(b_.thread() * lanes, end, b_.threads() * lanes, [&](Val cell) {
        const Val line = cell >> std::countr_zero<unsigned>(schedule_.columns);
        const Val along = cell & (schedule_.columns - 1);
        const Val row =
            tile_.left.first + (line & -kBand) * bands_down_ + band * kBand + (line & (kBand - 1));
        const Val column = tile_.right.first + along;
        const Val row_is_inside = row < b_.size(tile_.sizes.rows);
        b_.when(row_is_inside & (column < b_.size(tile_.sizes.columns)), [&] {
          tile_.deliver(row, column, b_.load(array, line * pitch + along, lanes, true));
        });
      });
      b_.barrier();
    });
  }

  Schedule schedule_;
  int lanes_;  // Of the maps after the product.
  Writer writer_;
  Builder& b_;
  Tile tile_;
  int depth_;
  int bands_down_;  // Of each warp.
  int bands_across_;
  Val warp_row_;
  Val first_column_;  // The warp's, in the tile.
  Fragments left_;
  Fragments right_;
  std::vector<Val> sums_;  // Variables: each 8 columns of the warp's first band, then of the next.
};

}  // namespace

ir::Launch lower_tensor_core_matmul(const Job& job, int lanes) {
  return TensorCoreKernel(job, choose_schedule(job), lanes).write();
}

}  // namespace lazyfuse::codegen
