// The CPU's column kernel reduces dims that are not the fastest. A task is a band of neighbouring
// results, whose totals are on the stack. It sweeps the band a few rows at a time, so that memory
// is read in a few long streams.
#include <algorithm>

#include "codegen/parts/writer.h"
#include "codegen/shapes/shapes.h"

namespace lazyfuse::codegen {
namespace {

using ir::ceil_div;
using ir::Index;

constexpr int kBandWidth = 2048;
constexpr int kRowsInSweep = 8;
constexpr int kMostRowsInSweep = 32;  // Within a sweep, float32 is summed as it is.

class CpuColumnKernel {
 public:
  CpuColumnKernel(const Job& job, const ir::Rows& rows, int lanes)
      : job_(job),
        rows_(rows),
        lanes_(lanes),
        writer_(job, rows.shape, 1, lanes),
        b_(writer_.builder),
        totals_(count_passes(job)) {}

  ir::Launch write() && {
    const int64_t bands = ceil_div(rows_.inner, kBandWidth);  // In each run of kept elements.
    const int64_t runs = rows_.results / rows_.inner;
    const int64_t depth = ceil_div(rows_.length, rows_.parts);
    const int64_t tasks = rows_.parts * runs * bands;
    const int64_t least =
        ceil_div(kCpuBlockElements, depth * std::min<int64_t>(rows_.inner, kBandWidth));
    const int64_t tasks_per_block = std::max(least, ceil_div(tasks, most_blocks(job_)));

    const auto [start, end] = b_.share_of(tasks, tasks_per_block);
    b_.loop(start, end, 1, [&](Val task) {
      band_start_ = split_off(task, bands) * kBandWidth;
      band_width_ = min(b_.size(rows_.inner) - band_start_, kBandWidth);
      const Val stored_start = task * b_.size(rows_.inner) + band_start_;
      const Val run = split_off(task, runs);
      run_ = runs == 1 ? 0 : writer_.indexer.variable(run, {0, runs - 1});
      const Val first_row = task * b_.size(depth);
      const Val end_row = min(first_row + b_.size(depth), b_.size(rows_.length));
      for (int pass = 0; pass < std::ssize(totals_); ++pass) walk_pass(pass, first_row, end_row);

      each_strip([&](const Strip& strip) {
        recall(static_cast<int>(totals_.size()), strip);
        const ir::Range all{0, rows_.parts * rows_.results - strip.lanes};
        const Index in_parts = writer_.indexer.variable(stored_start + strip.in_band, all) +
                               writer_.indexer.lane(strip.lanes);
        writer_.finish_rows(rows_.parts == 1 ? strip.result : in_parts, strip.lanes, {});
      });
    });
    return std::move(writer_).finish(ceil_div(tasks, tasks_per_block));
  }

 private:
  // One vector of results, or one of those left over.
  struct Strip {
    Val in_band;
    Index result;
    int lanes;
  };

  void each_strip(absl::FunctionRef<void(const Strip&)> use) {
    const auto walk = [&](Val begin, Val end, int lanes) {
      b_.loop(begin, end, lanes, [&](Val in_band) {
        const Index column =
            writer_.indexer.variable(band_start_ + in_band, {0, rows_.inner - lanes}, lanes);
        use({in_band, run_ * rows_.inner + column + writer_.indexer.lane(lanes), lanes});
      });
    };
    const Val in_vectors = band_width_ & -lanes_;
    walk(b_.number(0), in_vectors, lanes_);
    if (lanes_ > 1) walk(in_vectors, band_width_, 1);
  }

  // Runs `visit` within a pass, and then `use` with each reduction and the array of its totals.
  void within_pass(int pass, const Strip& strip, absl::FunctionRef<void()> visit,
                   absl::FunctionRef<void(Partial&, int)> use) {
    writer_.begin_pass(pass, strip.lanes);
    visit();
    writer_.end_pass([&](std::span<Partial> partials) {
      std::vector<int>& arrays = totals_[pass];
      for (size_t i = 0; i < partials.size(); ++i) {
        Val& value = partials[i].value;
        value = cast(value, long_total_dtype(partials[i].combine, value.type.dtype));
        if (i == arrays.size()) arrays.push_back(b_.shared_array(value.type.dtype, kBandWidth));
        use(partials[i], arrays[i]);
      }
    });
  }

  // Gives the writer the results of the passes before `pass`.
  void recall(int pass, const Strip& strip) {
    for (int earlier = 0; earlier < pass; ++earlier) {
      within_pass(
          earlier, strip, [] {},
          [&](Partial& partial, int array) {
            partial.value = b_.load(array, strip.in_band, strip.lanes);
          });
    }
  }

  void walk_pass(int pass, Val first_row, Val end_row) {
    each_strip([&](const Strip& strip) {
      within_pass(
          pass, strip, [] {},
          [&](Partial& neutral, int array) { b_.store(array, strip.in_band, neutral.value); });
    });
    // A narrow band is one stream however many rows it takes.
    const Val rows_in_sweep =
        b_.size(std::clamp<int64_t>(kBandWidth / rows_.inner, kRowsInSweep, kMostRowsInSweep));
    b_.loop(first_row, end_row, rows_in_sweep, [&](Val first) {
      each_strip([&](const Strip& strip) {
        recall(pass, strip);
        const auto visit = [&] {
          b_.loop(first, min(first + rows_in_sweep, end_row), 1, [&](Val row) {
            const Index along = writer_.indexer.variable(row, {0, rows_.length - 1});
            writer_.visit(
                std::array{Cell{rows_.place(writer_.algebra, strip.result, along), strip.lanes}});
          });
        };
        within_pass(pass, strip, visit, [&](Partial& partial, int array) {
          const Val so_far = b_.load(array, strip.in_band, strip.lanes);
          b_.store(array, strip.in_band, apply(partial.combine, so_far, partial.value));
        });
      });
    });
  }

  const Job& job_;
  const ir::Rows& rows_;
  int lanes_;
  Writer writer_;
  Builder& b_;
  std::vector<std::vector<int>> totals_;  // For each pass, an array for each of its reductions.
  Index run_;
  Val band_start_;
  Val band_width_;
};

}  // namespace

ir::Launch lower_cpu_column(const Job& job, int lanes) {
  const ir::Rows rows = reduced_rows(job);
  return CpuColumnKernel(job, rows, rows.inner < lanes ? 1 : widened_lanes(job, lanes, rows.inner))
      .write();
}

}  // namespace lazyfuse::codegen
