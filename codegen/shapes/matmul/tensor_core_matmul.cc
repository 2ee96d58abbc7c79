// The GPU's matmul kernel for 16-bit floats and 8-bit integers. Slabs pass through shared memory as
// in the plain kernel, but they keep their dtype and their order, and whole warps multiply them.
#include <algorithm>
#include <bit>
#include <numeric>

#include "codegen/shapes/matmul/slab_loader.h"

namespace lazyfuse::codegen {
namespace {

using ir::Code;
using ir::kWarpSize;

constexpr int kBand = 16;       // The rows or columns that a warp loads at once.
constexpr int kStepBytes = 32;  // How much of the inner dim such a load takes.
constexpr int kVectorBytes = 16;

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
  for (; !std::ranges::binary_search(job.group.reads, id); id = job.graph()[id].operands[0]) {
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

// One factor's way through shared memory, which holds two slabs of it as lines of neighbours.
class Fragments {
 public:
  Fragments(Tile& tile, const Factor& factor, int depth, bool may_use_vectors)
      : factor_(factor),
        b_(*factor.first.builder),
        type_{tile.factor_dtype, kVectorBytes / static_cast<int>(element_size(tile.factor_dtype))},
        lines_(factor.along_inner ? factor.side : depth),
        // An odd number of vectors, so that the 8 rows of a matrix lie in different banks.
        pitch_((factor.along_inner ? depth : factor.side) + type_.lanes),
        array_(b_.shared_array(type_.dtype, int64_t{2} * lines_ * pitch_)),
        // A GPU transposes only 16-bit cells, which for bytes are two neighbouring rows or columns.
        is_paired_(!factor.along_inner && element_size(type_.dtype) == 1),
        loader_(tile, factor, depth, may_use_vectors ? type_.lanes : 1) {}

  void fetch(Val start) { loader_.fetch(start); }

  void stash(Val start, Val slab) {
    loader_.unload(start, [&](Val outer, Val inner, Val values) {
      // Of every four lines, two go to one matrix and two to the next. See unpair().
      if (is_paired_) inner = (inner & ~14) | ((inner & 2) << 2) | ((inner & 12) >> 1);
      b_.store(array_, position(slab, outer, inner), values, true);
    });
  }

  // What Code::mma takes of the bands from `first` on, at one step of a slab. A band of the right
  // factor serves two of them.
  std::vector<Val> read(Val slab, Val first, int bands, int step) const {
    const Val in_warp = b_.thread() & (kWarpSize - 1);
    const Val row = in_warp & 7;
    const Val outer_half = (in_warp >> (factor_.is_left ? 3 : 4)) & 1;
    const Val inner_half = (in_warp >> (factor_.is_left ? 4 : 3)) & 1;
    const Val outer = first + outer_half * 8;
    const Val inner = inner_half * type_.lanes;
    Val start = factor_.along_inner ? position(slab, outer + row, inner)
                                    : position(slab, outer, inner + row);
    if (is_paired_) start = position(slab, first, in_warp);

    const Code code = factor_.along_inner ? Code::load_matrices : Code::load_transposed;
    std::vector<Val> fragments;
    for (int band = 0; band < bands; ++band) {
      const Val at = start + offset(band * kBand, step * 2 * type_.lanes);
      const Val loaded = b_.emit({code, type_, {at.reg}, static_cast<uint64_t>(array_)});
      fragments.push_back(is_paired_ ? unpair(loaded) : loaded);
    }
    return fragments;
  }

  // Which row or column of a band Code::mma has as number `n` of its first or second eight.
  Val outer_of(Val n, int half) const { return is_paired_ ? n * 2 + half : n + half * 8; }

 private:
  int offset(int outer, int inner) const {
    return factor_.along_inner ? outer * pitch_ + inner : inner * pitch_ + outer;
  }

  // LLVM folds a constant into an address only if the sum is as wide as the address.
  Val position(Val slab, Val outer, Val inner) const {
    return cast(slab * (lines_ * pitch_) + outer * offset(1, 0) + inner * offset(0, 1), int64);
  }

  // Each 8 bytes alternate between an even and an odd row or column, along 4 of the inner dim. The
  // even ones become the band's first eight.
  Val unpair(Val loaded) const {
    std::vector<Val> bytes;
    for (int word = 0; word < 4; ++word) {
      const int outer_half = factor_.is_left ? word % 2 : word / 2;
      const int inner_half = factor_.is_left ? word / 2 : word % 2;
      for (int k = 0; k < 4; ++k) {
        bytes.push_back(extract(loaded, 8 * inner_half + 2 * k + outer_half));
      }
    }
    return b_.pack(bytes);
  }

  const Factor& factor_;
  Builder& b_;
  ir::Type type_;  // Of 16 bytes.
  int lines_;
  int pitch_;
  int array_;
  bool is_paired_;
  SlabLoader loader_;
};

class TensorCoreKernel {
 public:
  TensorCoreKernel(const Job& job, const Schedule& schedule, int lanes)
      : schedule_(schedule),
        lanes_(std::min(lanes, 8)),
        writer_(job, job.graph()[job.group.leader].shape, schedule.threads(), lanes_),
        b_(writer_.builder),
        tile_(job, writer_, schedule.rows, schedule.columns),
        depth_(schedule.depth_bytes / static_cast<int>(element_size(tile_.factor_dtype))),
        bands_down_(schedule.rows / schedule.warps_down / kBand),
        bands_across_(schedule.columns / schedule.warps_across / kBand),
        warp_row_(b_.thread() >> std::countr_zero<unsigned>(schedule.warps_across * kWarpSize)),
        first_column_(((b_.thread() >> 5) & (schedule.warps_across - 1)) * (bands_across_ * kBand)),
        left_(tile_, tile_.left, depth_, lanes > 1),
        right_(tile_, tile_.right, depth_, lanes > 1) {}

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
      auto sum = sums_.begin();
      for (const Val a : left_.read(slab, warp_row_ * (bands_down_ * kBand), bands_down_, step)) {
        for (int n = 0; n < 2 * bands_across_; ++n, ++sum) {
          const int lanes = a.lanes() / 2;
          const Val b = extract(columns[n / 2], n % 2 * lanes, lanes);
          b_.assign(*sum, b_.emit({Code::mma, sum->type, {a.reg, b.reg, b_.read(*sum).reg}}));
        }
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
