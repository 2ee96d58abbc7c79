// The GPU's column kernel reduces dims that are not the fastest. Neighbouring threads, and the
// lanes of each, take neighbouring results; the threads of a block that share results take turns at
// the rows.
#include <algorithm>
#include <bit>

#include "codegen/parts/writer.h"
#include "codegen/shapes/shapes.h"
#include "ir/kernel/pressure.h"

namespace lazyfuse::codegen {
namespace {

using ir::ceil_div;
using ir::Index;

// A thread with this many scalars to load takes them without masks, which would cost more than the
// loads. It can afford to wait for the last few one by one, and so can one that the caches serve.
constexpr int64_t kDeep = 256;

// Whether it reads each element so often that the caches answer, as for windows or pairs.
bool is_cached(const Job& job) {
  constexpr int64_t kOften = 24;
  return std::ranges::all_of(job.group.reads, [&](ir::Id id) {
    return job.graph()[id].numel() * kOften <= job.group.elements;
  });
}

// Of each element, that a later pass reads again.
int64_t bytes_read_again(const Job& job, const ir::Rows& rows) {
  if (count_passes(job) == 1) return 0;
  int64_t bytes = 0;
  for (const ir::Id id : dense_reads(job, rows)) bytes += element_size(job.graph()[id].dtype);
  return bytes;
}

// How many threads of a block lie side by side. Narrower blocks are more, and fill the GPU better.
// They also walk less at a time, so that the caches still hold it for the next pass.
int block_width(const Job& job, const ir::Rows& rows, int lanes) {
  constexpr int kNarrowest = 8;  // 128 bytes of whole vectors.
  constexpr int64_t kCachedBytesOfBlock = 40 << 10;
  const int64_t strips = rows.results / lanes;
  const int64_t bytes_of_strip = bytes_read_again(job, rows) * lanes * rows.length;
  const auto is_too_wide = [&](int width) {
    const bool are_few = ceil_div(strips, width) * rows.parts < 4 * job.target.enough_blocks();
    return (are_few && 4 * kBlockThreads / width <= rows.length / rows.parts) ||
           (width * bytes_of_strip > kCachedBytesOfBlock && width * lanes > ir::kWarpSize);
  };
  int width = static_cast<int>(std::min<int64_t>(strips, kBlockThreads));
  while (width > kNarrowest && is_too_wide(width)) {
    width = static_cast<int>(std::bit_ceil<unsigned>(width)) / 2;
  }
  return width;
}

class ColumnKernel {
 public:
  ColumnKernel(const Job& job, const ir::Rows& rows, int lanes, int unroll)
      : job_(job),
        rows_(rows),
        lanes_(lanes),
        unroll_(unroll),
        writer_(job, rows.shape, kBlockThreads, lanes),
        b_(writer_.builder) {}

  ir::Launch write() && {
    const int64_t strips = rows_.results / lanes_;  // A strip is one vector of results.
    const int width = block_width(job_, rows_, lanes_);
    const int64_t depth = ceil_div(rows_.length, rows_.parts);
    const int64_t most_in_part = std::max<int64_t>(most_blocks(job_) / rows_.parts, 1);
    const int64_t strips_per_block = ceil_div(ceil_div(strips, width), most_in_part) * width;
    const int64_t blocks_per_part = ceil_div(strips, strips_per_block);

    const Val part = b_.divide(b_.block(), blocks_per_part);
    const Val share = b_.size(strips_per_block);
    const Val start = (b_.block() - part * b_.size(blocks_per_part)) * share;
    const Val end = min(start + share, b_.size(strips));
    const Val first_row = part * b_.size(depth);
    end_row_ = min(first_row + b_.size(depth), b_.size(rows_.length));
    const int64_t each = depth / (kBlockThreads / width);
    is_deep_ = (lanes_ == 1 && each >= kDeep) || (is_cached(job_) && each >= 2 * unroll_);
    width_ = b_.size(width);
    turns_ = b_.size(b_.threads() / width);
    Val turn = b_.thread();
    member_ = split_off(turn, width);
    first_row_ = select(turn < turns_, first_row + turn, end_row_);
    const Val part_start = part * b_.size(rows_.results);

    b_.loop(start, end, width_, [&](Val first) {
      const Val strip = first + member_;
      const Val valid = strip < end;
      const Val column = select(valid, strip, first) * lanes_;
      const Index result = strip_index(column, rows_.results);
      for (int pass = 0; pass < count_passes(job_); ++pass) walk_pass(pass, result, valid);
      const Index stored =
          rows_.parts == 1 ? result : strip_index(part_start + column, rows_.results * rows_.parts);
      writer_.finish_rows(stored, lanes_, valid & equal(turn, 0));
    });
    return std::move(writer_).finish(blocks_per_part * rows_.parts);
  }

 private:
  Index strip_index(Val first, int64_t count) {
    const Index start = writer_.indexer.variable(first, {0, count - lanes_}, lanes_);
    return start + writer_.indexer.lane(lanes_);
  }

  void walk_pass(int pass, const Index& result, Val valid) {
    const Val end = select(valid, end_row_, 0);
    const auto cell = [&](Val row, std::optional<Val> is_inside) {
      const Index along = writer_.indexer.variable(row, {0, rows_.length - 1});
      return Cell{rows_.place(writer_.algebra, result, along), lanes_, is_inside};
    };
    writer_.begin_pass(pass, lanes_);
    if (is_deep_) {
      b_.unrolled_loop(first_row_, end, turns_, unroll_, [&](std::span<const Val> rows) {
        std::vector<Cell> cells;
        for (const Val row : rows) cells.push_back(cell(row, {}));
        writer_.visit(cells);
      });
    } else {
      b_.loop(first_row_, end, turns_ * unroll_, [&](Val first) {
        std::vector<Cell> cells{cell(first, {})};
        for (int k = 1; k < unroll_; ++k) {
          const Val row = first + turns_ * k;
          cells.push_back(cell(select(row < end, row, first), row < end));
        }
        writer_.visit(cells);
      });
    }
    writer_.end_pass(
        [&](std::span<Partial> partials) { reduce_strided(b_, partials, width_, member_); });
  }

  const Job& job_;
  const ir::Rows& rows_;
  int lanes_;
  int unroll_;
  Writer writer_;
  Builder& b_;
  bool is_deep_ = false;
  Val width_;
  Val member_;  // This thread's place across the block.
  Val turns_;   // How many threads share a strip.
  Val first_row_;
  Val end_row_;
};

}  // namespace

ir::Launch lower_gpu_column(const Job& job, int lanes) {
  const ir::Rows rows = reduced_rows(job);
  if (is_latency_bound(job)) lanes = 1;
  while (rows.inner % lanes != 0) lanes /= 2;
  const int most = std::clamp(std::min(16, elements_in_registers(job, rows)) / lanes, 1, 8);
  const int most_words = count_passes(job) > 1 ? kWordsOfSeveralPasses : kWordsOfThreeBlocks;
  ir::Launch launch = with_uncrowded_threads(most * lanes, most_words, [&](int elements) {
    return ColumnKernel(job, rows, std::min(lanes, elements), std::max(elements / lanes, 1))
        .write();
  });
  // The parts of a split column are meant to run all at once, which is worth a few spills.
  constexpr int kResidentParts = 4;
  constexpr ir::Range kWordsThatJustFit{48, kWordsOfThreeBlocks};
  if (rows.parts == 1) return launch;
  const int words = ir::register_pressure(launch.kernel);
  if (words < kWordsThatJustFit.low || words > kWordsThatJustFit.high) return launch;
  return with_resident_blocks(job, kResidentParts, std::move(launch));
}

}  // namespace lazyfuse::codegen
