// The GPU's map kernel sees its domain as rows. Vectors cover each row's interior, where indices
// are plain; a second, scalar loop takes the ragged ends and the borders of pads.
#include <algorithm>

#include "codegen/parts/writer.h"
#include "codegen/shapes/shapes.h"
#include "ir/kernel/pressure.h"

namespace lazyfuse::codegen {
namespace {

using ir::ceil_div;
using ir::Index;

class GpuMapKernel {
 public:
  GpuMapKernel(const Job& job, const ir::Rows& rows, ir::Range interior, int lanes)
      : job_(job),
        rows_(rows.results),
        length_(rows.length),
        interior_(interior),
        lanes_(lanes),
        writer_(job, {rows_, length_}, kBlockThreads, lanes),
        b_(writer_.builder) {}

  ir::Launch write() && {
    if (job_.group.elements == 1) return std::move(writer_).finish(1);
    const int64_t blocks = walk();
    ir::Launch launch = std::move(writer_).finish(blocks);
    if (most_blocks(job_) == kMostBlocks) return launch;
    constexpr int kWordsOfFiveBlocks = 48;
    const int resident = ir::register_pressure(launch.kernel) <= kWordsOfFiveBlocks ? 5 : 4;
    return with_resident_blocks(job_, resident, std::move(launch));
  }

 private:
  int64_t elements() const { return rows_ * length_; }
  bool is_whole() const { return interior_.count() == length_; }

  Cell cell(Val row, Val column, int lanes, int multiple, std::optional<Val> flat = {}) {
    Indexer& indexer = writer_.indexer;
    const ir::Range columns =
        lanes == 1 ? ir::Range{0, length_ - 1}
                   : ir::Range{interior_.low, std::max(interior_.low, interior_.high + 1 - lanes)};
    const Index outer = rows_ == 1 ? 0 : indexer.variable(row, {0, rows_ - 1});
    const Index inner = indexer.variable(column, columns, multiple);
    if (flat) indexer.provide(outer * length_ + inner, *flat, lanes);
    return {{outer, inner + indexer.lane(lanes)}, lanes};
  }

  std::pair<Val, Val> row_and_column(Val flat) {
    if (rows_ == 1) return {b_.number(0), flat};
    const Val row = b_.divide(flat, length_);
    return {row, flat - row * b_.size(length_)};
  }

  // Vectors start at multiples of their lanes in the flat domain, so that its dense tensors move
  // 16 bytes at a time whatever the length of a row.
  Cell vector_at(Val flat, std::optional<Val> valid) {
    auto [row, column] = row_and_column(flat);
    if (lanes_ > 1 && (rows_ > 1 || !is_whole())) {
      const Val starts_inside = b_.size(interior_.low) <= column;
      const Val is_inside = starts_inside & (column <= b_.size(interior_.high + 1 - lanes_));
      // The others stand on their row's first vector, and so branch as their neighbours do.
      const Val row_start = flat - column;
      flat = select(is_inside, flat, (row_start + b_.size(interior_.low + lanes_ - 1)) & -lanes_);
      column = flat - row_start;
      valid = valid ? *valid & is_inside : is_inside;
    }
    Cell vector = cell(row, column, lanes_, rows_ == 1 || length_ % lanes_ == 0 ? lanes_ : 1, flat);
    vector.valid = valid;
    return vector;
  }

  // What the vectors leave out is one short run around the start of each row, and around the end.
  // Each round takes its share of these runs, which lies near its vectors: they share cache lines.
  // Shares are whole warps, and the warps of a block take turns at them.
  void walk_edges(Val round, int64_t rounds) {
    const int64_t tail = length_ - 1 - interior_.high;
    const int64_t longest_run =
        length_ % lanes_ == 0 ? ir::round_up(tail, lanes_) + ir::round_up(interior_.low, lanes_)
                              : ir::round_up(tail + interior_.low + lanes_ - 1, lanes_);
    const int64_t slots = ir::round_up((rows_ + 1) * longest_run, ir::kWarpSize);
    constexpr int kFraction = 16;  // Bits after the point.
    const auto ratio =
        static_cast<uint64_t>(((__int128_t{slots} << kFraction) + rounds - 1) / rounds);
    const Val slots_per_round = b_.parameter(uint64, {.value = ratio});
    const auto slot_at = [&](Val fixed_point) {
      return cast(fixed_point >> kFraction, b_.index_dtype()) & -ir::kWarpSize;
    };
    const Val start = cast(round, uint64) * slots_per_round;
    const Val begin = slot_at(start);
    const Val end = min(slot_at(start + slots_per_round), b_.size(slots));

    b_.loop(begin + ((b_.thread() - begin) & (kBlockThreads - 1)), end, kBlockThreads,
            [&](Val slot) {
              const Val run = b_.divide(slot, std::max<int64_t>(longest_run, 1));
              const Val seam = min(run, b_.size(rows_)) * b_.size(length_);
              const Val run_start = (seam - b_.size(tail)) & -lanes_;
              const Val run_end = (seam + b_.size(interior_.low + lanes_ - 1)) & -lanes_;
              const Val flat = run_start + (slot - run * b_.size(longest_run));
              const Val is_in_run =
                  (run <= b_.size(rows_)) & (flat < min(run_end, b_.size(elements())));
              b_.when(is_in_run & !(flat < 0), [&] {
                const auto [row, column] = row_and_column(flat);
                writer_.visit(std::array{cell(row, column, 1, 1, flat)});
              });
            });
  }

  // A block takes longer to hand in its totals than to do a round of light work.
  int64_t fewest_rounds_of_block(int64_t rounds) const {
    constexpr size_t kMostLightValues = 32;
    constexpr int64_t kEnoughRounds = 8;
    if (most_blocks(job_) == kMostBlocks || job_.group.values.size() > kMostLightValues) return 1;
    const int wave = job_.target.multiprocessors * job_.target.resident_blocks(kBlockThreads);
    return std::min(ceil_div(rounds, wave), kEnoughRounds);
  }

  int64_t walk() {
    // Scalars go several at a time, to keep as many bytes in flight as vectors do.
    const bool has_loops = std::ranges::any_of(job_.group.values, [&](ir::Id id) {
      return ir::is_fold(job_.graph()[id].op) || job_.graph()[id].op == ir::Op::reduce_range;
    });
    const int unroll = lanes_ == 1 && !has_loops ? 4 : 1;
    const int stride = kBlockThreads * lanes_;
    const int64_t rounds = ceil_div(elements(), int64_t{stride} * unroll);
    const int64_t rounds_per_block =
        std::max(ceil_div(rounds, most_blocks(job_)), fewest_rounds_of_block(rounds));

    const Val share = b_.size(rounds_per_block);
    const Val start = b_.block() * share;
    const Val end = b_.size(elements() / lanes_ * lanes_);
    b_.loop(start, min(start + share, b_.size(rounds)), 1, [&](Val round) {
      const Val first = round * (stride * unroll) + b_.thread() * lanes_;
      b_.when(first < end, [&] {
        std::vector<Cell> cells{vector_at(first, {})};
        for (int k = 1; k < unroll; ++k) {
          const Val flat = first + k * stride;
          const Val valid = flat < end;
          cells.push_back(vector_at(select(valid, flat, first), valid));
        }
        writer_.visit(cells);
      });
      if (lanes_ > 1) walk_edges(round, rounds);
    });
    return ceil_div(rounds, rounds_per_block);
  }

  const Job& job_;
  int64_t rows_;
  int64_t length_;
  ir::Range interior_;
  int lanes_;
  Writer writer_;
  Builder& b_;
};

}  // namespace

ir::Launch lower_gpu_map(const Job& job, const Shape& dims, int lanes) {
  const ir::Rows rows = joined_rows(dims, lanes > 1 ? 4 * lanes : 1);
  const int64_t length = rows.length;
  const ir::Range inside = interior(job, rows);
  // Wide vectors would leave much of a short row to the scalar loop.
  const bool has_edges = rows.results > 1 && (inside.count() < length || length % lanes != 0);
  if (lanes > 8 && has_edges && inside.count() < 8 * lanes)
    return lower_gpu_map(job, dims, lanes / 2);
  if (lanes > 1 && inside.count() < std::min(2 * int64_t{lanes}, length))
    return lower_gpu_map(job, dims, 1);
  // Narrow elements take a register each while they are worked on.
  const int fewest = std::min(lanes, 4);
  return with_uncrowded_threads(lanes / fewest, kWordsOfThreeBlocks, [&](int times) {
    return GpuMapKernel(job, rows, inside, times * fewest).write();
  });
}

}  // namespace lazyfuse::codegen
