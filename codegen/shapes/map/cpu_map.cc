// The CPU's map kernel walks its domain row by row, so that what depends on the row alone leaves
// the inner loops. Each long run of columns whose indices are plain gets a loop of vectors, and one
// scalar loop takes what those leave.
#include <algorithm>

#include "codegen/parts/writer.h"
#include "codegen/shapes/shapes.h"

namespace lazyfuse::codegen {
namespace {

using ir::ceil_div;
using ir::Index;
using ir::Range;

constexpr int kFewestLanes = 4;

// In order. Each is a copy of the kernel's code, so a run must be a good part of the row.
std::vector<Range> plain_runs(const Job& job, const ir::Rows& rows, int lanes) {
  constexpr size_t kMostRuns = 4;
  constexpr int64_t kLeastShare = 32;
  const int64_t shortest = std::max<int64_t>(lanes, rows.length / kLeastShare);
  std::vector<Range> runs;
  std::vector<Range> gaps{{0, rows.length - 1}};
  while (runs.size() < kMostRuns) {
    const auto widest = std::ranges::max_element(gaps, {}, &Range::count);
    const Range gap = *widest;
    if (gap.count() < shortest) break;
    const Range run = interior(job, rows, gap);
    if (run.count() < shortest) break;
    runs.push_back(run);
    widest->high = run.low - 1;
    gaps.push_back({run.high + 1, gap.high});
  }
  std::ranges::sort(runs, {}, &Range::low);
  return runs;
}

// Whether an element may be visited twice. Then a run's last vector can reach back over the one
// before it, and leaves nothing to the scalar loop.
bool may_revisit(const Job& job) {
  return std::ranges::none_of(job.group.roots, [&](const ir::Root& root) {
    const ir::Op op = job.graph()[root.id].op;
    return root.reuses != ir::kNone || ir::is_reduction(op) || op == ir::Op::store_into;
  });
}

class CpuMapKernel {
 public:
  CpuMapKernel(const Job& job, const ir::Rows& rows, std::vector<Range> runs, int lanes)
      : job_(job),
        rows_(rows.results),
        length_(rows.length),
        runs_(std::move(runs)),
        lanes_(lanes),
        writer_(job, {rows_, length_}, 1, lanes),
        b_(writer_.builder) {}

  ir::Launch write() && {
    const int64_t elements = rows_ * length_;
    if (elements == 1) return std::move(writer_).finish(1);
    const bool is_whole = runs_.size() == 1 && runs_[0].count() == length_;
    if (is_whole && is_aligned(runs_[0]) && results_outgrow_caches(job_)) {
      writer_.elements.stream_results();
    }

    const int64_t tile =
        kCpuBlockElements * ceil_div(ceil_div(elements, kCpuBlockElements), most_blocks(job_));
    const auto [start, end] = b_.share_of(elements, tile);
    const Val first_row = row_of(start);
    b_.loop(first_row, row_of(end - 1) + 1, 1, [&](Val row) {
      const Val length = b_.size(length_);
      const Val from = max(start - row * length, 0);
      walk_row(row, from, min(end - row * length, length));
    });
    return std::move(writer_).finish(ceil_div(elements, tile));
  }

 private:
  Val row_of(Val flat) { return rows_ == 1 ? b_.number(0) : b_.divide(flat, length_); }

  // Whether each of its vectors starts at a multiple of the lanes.
  bool is_aligned(Range run) const {
    return run.low % lanes_ == 0 &&
           (rows_ == 1 || (length_ % lanes_ == 0 && run.count() % lanes_ == 0));
  }

  void visit(Val row, Val column, Range columns, int lanes, int multiple) {
    Indexer& indexer = writer_.indexer;
    const Index outer = rows_ == 1 ? 0 : indexer.variable(row, {0, rows_ - 1});
    const Index inner = indexer.variable(column, columns, multiple);
    writer_.visit(std::array{Cell{{outer, inner + indexer.lane(lanes)}, lanes}});
  }

  struct Covered {
    Val start;
    Val count;
  };

  Covered walk_run(Range run, Val row, Val from, Val to) {
    const Val start = max(from, b_.size(run.low));
    const Val wanted = min(to, b_.size(run.high + 1)) - start;
    const Val whole = wanted & b_.size(may_revisit(job_) && !is_aligned(run) ? -1 : -lanes_);
    const Val count = select(!(wanted < lanes_), whole, 0);
    const Val end = start + count;
    // The last vector has a round of its own, so that the inner loop counts plainly.
    const Val rounds = select(equal(count & (lanes_ - 1), 0), b_.number(1), 2);
    b_.loop(b_.number(0), rounds, 1, [&](Val round) {
      const Val first = select(equal(round, 0), start, end - lanes_);
      b_.loop(first, end - (lanes_ - 1), lanes_, [&](Val column) {
        visit(row, column, {run.low, run.high + 1 - lanes_}, lanes_, is_aligned(run) ? lanes_ : 1);
      });
    });
    return {start, count};
  }

  void walk_row(Val row, Val from, Val to) {
    std::vector<Covered> covered;
    Val end = to;
    for (const Range run : runs_) {
      covered.push_back(walk_run(run, row, from, to));
      end = end - covered.back().count;
    }
    b_.loop(from, end, 1, [&](Val column) {
      for (const auto& [start, count] : covered) {
        const Val is_before = column < start;
        column = select(is_before, column, column + count);
      }
      visit(row, column, {0, length_ - 1}, 1, 1);
    });
  }

  const Job& job_;
  int64_t rows_;
  int64_t length_;
  std::vector<Range> runs_;
  int lanes_;
  Writer writer_;
  Builder& b_;
};

}  // namespace

ir::Launch lower_cpu_map(const Job& job, const Shape& dims, int lanes) {
  const ir::Rows rows = joined_rows(dims, std::min(lanes, kFewestLanes));
  std::vector<Range> runs;
  if (lanes > 1) runs = plain_runs(job, rows, std::min(lanes, kFewestLanes));
  if (runs.empty()) return CpuMapKernel(job, rows, {}, 1).write();

  const int64_t longest = std::ranges::max(runs, {}, &Range::count).count();
  // Short runs leave few elements to the scalar loop only if the vectors are the narrowest.
  if (longest < lanes && !may_revisit(job)) lanes = std::min(lanes, kFewestLanes);
  lanes =
      std::min(lanes, static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(longest, 64))));
  std::erase_if(runs, [&](Range run) { return run.count() < lanes; });
  lanes = widened_lanes(job, lanes, std::ranges::min(runs, {}, &Range::count).count());
  return CpuMapKernel(job, rows, std::move(runs), lanes).write();
}

}  // namespace lazyfuse::codegen
