// The GPU's matmul kernel for 16-bit floats and 8-bit integers. Slabs pass through shared memory as
// in the plain kernel, but they keep their dtype and their order, and whole warps multiply them.
#include <algorithm>

#include "codegen/shapes/matmul/tile_sums.h"

namespace lazyfuse::codegen {
namespace {

using ir::kWarpSize;

struct Schedule {
  int rows;  // Of the tile.
  int columns;
  int warps_down;
  int warps_across;
  int resident_blocks;
  Pipeline pipeline;

  int threads() const { return warps_down * warps_across * kWarpSize; }
};

bool only_copies(const Job& job, int lanes) {
  if (lanes == 1 || !job.target.has_direct_copies()) return false;
  Writer writer(job, job.graph()[job.group.leader].shape, ir::kWarpGroup, 1);
  const Tile tile(job, writer, ir::kPanelWidth, ir::kPanelWidth);
  return std::ranges::all_of(std::array{tile.left, tile.right}, [&](const Factor& factor) {
    if (job.target.has_group_mma(factor.dtype) && PanelLoader::source_of(job, factor)) return true;
    SlabLoader loader(factor, ir::kPanelWidth, kVectorBytes / element_size(factor.dtype));
    loader.fetch(tile.inner_begin);
    return loader.only_copies();
  });
}

// Large tiles load less for each product, but share the work out less evenly, and the largest has
// no second block to fill the time in which it starts and finishes.
Schedule choose_group_schedule(const Job& job) {
  struct Choice {
    Schedule schedule;
    double for_slab;  // Microseconds of an H100's multiprocessor.
    double for_tile;  // With a plain store. Ten more ops take as long again.
  };
  constexpr int kDepth = ir::kPanelWidth;
  constexpr std::array kChoices{Choice{{128, 256, 8, 1, 1, {kDepth, 4, 2, true}}, 0.75, 3.2},
                                Choice{{128, 192, 8, 1, 1, {kDepth, 5, 3, true}}, 0.6, 2.4},
                                Choice{{128, 128, 8, 1, 2, {kDepth, 3, 2, true}}, 0.47, 0.7},
                                Choice{{128, 64, 8, 1, 3, {kDepth, 3, 2, true}}, 0.31, 0.45},
                                Choice{{64, 128, 4, 1, 3, {kDepth, 3, 2, true}}, 0.31, 0.45},
                                Choice{{64, 64, 4, 1, 3, {kDepth, 4, 3, true}}, 0.21, 0.3}};
  const ir::Value& matmul = job.graph()[job.group.leader];
  const int64_t slabs = ir::ceil_div(ir::ProductSizes(job.graph(), matmul).span, kDepth);
  const auto ops = std::ranges::count_if(job.group.values, [&](ir::Id id) {
    return id > job.group.leader && ir::does_work(job.graph()[id].op);
  });
  const auto time = [&](const Choice& choice) {
    const int64_t tiles = matmul.shape[0] * ir::ceil_div(matmul.shape[1], choice.schedule.rows) *
                          ir::ceil_div(matmul.shape[2], choice.schedule.columns);
    const auto waves = static_cast<double>(ir::ceil_div(tiles, job.target.multiprocessors));
    // A block without others beside it waits a microsecond for the slabs that it asks for.
    const double for_slab = std::max(waves * choice.for_slab, 1.0 / choice.schedule.pipeline.ahead);
    return static_cast<double>(slabs) * for_slab +
           waves * choice.for_tile * (1 + 0.1 * static_cast<double>(ops));
  };
  return std::ranges::min(kChoices, {}, time).schedule;
}

// The largest tile of which there are enough for the GPU. The first leaves no registers for loads.
Schedule choose_schedule(const Job& job, int lanes) {
  const ir::Value& matmul = job.graph()[job.group.leader];
  const DType dtype = job.graph()[matmul.operands[0]].dtype;
  const auto fills_gpu = [&](const Schedule& schedule, int waves) {
    const Shape& shape = matmul.shape;
    const int64_t tiles =
        ir::ceil_div(shape[1], schedule.rows) * ir::ceil_div(shape[2], schedule.columns);
    return 2 * shape[1] > schedule.rows && 2 * shape[2] > schedule.columns &&
           shape[0] * tiles >= waves * job.target.enough_blocks();
  };
  const bool copies = only_copies(job, lanes);
  if (copies && job.target.has_group_mma(dtype)) return choose_group_schedule(job);
  const bool is_deep = ir::ProductSizes(job.graph(), matmul).span >= 1024;
  const int step = kStepBytes / static_cast<int>(element_size(dtype));
  const Schedule large{128, 256, 2, 4, 1, {4 * step}};
  const Schedule medium{128, 128, 2, 4, 2, {2 * step}};
  const Schedule small{64, 64, 2, 2, 0, {2 * step}};
  if (copies && job.target.shared_bytes >= (110 << 10) && is_deep && fills_gpu(large, 3)) {
    return large;
  }
  return fills_gpu(medium, 1) ? medium : small;
}

class TensorCoreKernel {
 public:
  TensorCoreKernel(const Job& job, const Schedule& schedule, int lanes)
      : schedule_(schedule),
        lanes_(std::min(lanes, 8)),
        writer_(job, job.graph()[job.group.leader].shape, schedule.threads(), lanes_),
        tile_(job, writer_, schedule.rows, schedule.columns),
        layout_{schedule.pipeline.depth, schedule.pipeline.slabs, schedule.pipeline.is_async,
                lanes > 1},
        left_(job, tile_.left, layout_),
        right_(job, tile_.right, layout_),
        sums_(job, tile_, schedule.warps_down, schedule.columns) {}

  ir::Launch write() && {
    schedule_.pipeline.run(tile_, left_, right_, [&](Val slab) {
      layout_.in_panels ? multiply_in_groups(slab) : multiply(slab);
    });
    sums_.deliver(lanes_, left_.is_paired(), right_.is_paired());
    ir::Launch launch = std::move(writer_).finish(tile_.blocks);
    launch.kernel.resident_blocks = schedule_.resident_blocks;
    return launch;
  }

 private:
  int steps() const {
    return layout_.depth * static_cast<int>(element_size(tile_.left.dtype)) / kStepBytes;
  }

  void multiply(Val slab) {
    const int bands_across = schedule_.columns / schedule_.warps_across / kBand;
    for (int step = 0; step < steps(); ++step) {
      const std::vector<Val> columns = right_.read(slab, sums_.first_column(), bands_across, step);
      const std::vector<Val> rows = left_.read(slab, sums_.first_row(), sums_.bands(), step);
      for (int n = 0; n < sums_.bands(); ++n) multiply_bands(rows[n], columns, sums_.band(n));
    }
  }

  void multiply_in_groups(Val slab) {
    left_.wait(slab);
    right_.wait(slab);
    start_group_mma(sums_.band(0), ir::Op::add, steps(), [&](int step) {
      return std::pair{left_.panels(slab, sums_.first_row() & -ir::kPanelWidth, step),
                       right_.panels(slab, sums_.first_column(), step)};
    });
  }

  Schedule schedule_;
  int lanes_;  // Of the maps after the product.
  Writer writer_;
  Tile tile_;
  SlabLayout layout_;
  Fragments left_;
  Fragments right_;
  TileSums sums_;
};

}  // namespace

ir::Launch lower_tensor_core_matmul(const Job& job, int lanes) {
  return TensorCoreKernel(job, choose_schedule(job, lanes), lanes).write();
}

}  // namespace lazyfuse::codegen
