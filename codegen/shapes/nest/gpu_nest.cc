// The GPU's nest kernel. Each warp keeps a band of rows. At each step it has that band of every
// product in registers, as Code::mma leaves its sums, and computes the terms right there. Two sets
// of such sums are just what Code::mma takes as its left factor.
#include <algorithm>
#include <deque>
#include <numeric>

#include "codegen/shapes/matmul/tile_sums.h"
#include "codegen/shapes/nest/broadcasts.h"
#include "codegen/shapes/nest/nest.h"
#include "codegen/shapes/nest/sweep.h"
#include "codegen/shapes/shapes.h"
#include "ir/plan/nest.h"

namespace lazyfuse::codegen {
namespace {

using ir::kNestTile;
using ir::kWarpSize;

constexpr int kWarps = kNestTile / kBand;
constexpr int kEight = 8;  // A thread has two rows so far apart, and two of each so many columns.

// One vector of four for each 8 columns: the thread's two columns of its first row, then of its
// second.
using Band = std::vector<Val>;

struct Schedule {
  int step;
  bool in_groups;  // With Code::group_mma, and a second slab for the next step's loads.

  int slabs() const { return in_groups ? 2 : 1; }
  int slab_width(int64_t width) const {
    return std::max(ir::NestFactor{float16, width}.slab_width(), in_groups ? ir::kPanelWidth : 0);
  }
};

struct Slab {
  Slab(const Job& job, const Factor& given, const SlabLayout& layout,
       const Fragments* transpose = nullptr)
      : factor(given), fragments(job, factor, layout, transpose) {}

  Factor factor;
  Fragments fragments;
};

class GpuNestKernel {
 public:
  GpuNestKernel(const Job& job, const Schedule& schedule, int lanes)
      : job_(job),
        nest_(job.graph()[job.group.leader]),
        products_(tile_products(job)),
        schedule_(schedule),
        step_(schedule.step),
        lanes_(std::min(lanes, kEight)),
        writer_(job, nest_.shape, kWarps * kWarpSize, lanes_),
        b_(writer_.builder),
        tile_(job, with_long_sweeps_first(job, writer_), kNestTile,
              schedule.slab_width(nest_.shape[2])),
        broadcasts_(job, tile_, step_, schedule.slabs()),
        zero_(b_.number(0)),
        first_row_((b_.thread() >> 5) * kBand),
        row_(first_row_ + ((b_.thread() >> 2) & (kEight - 1))),
        column_((b_.thread() & 3) * 2) {
    const auto layout = [&](int depth, int slabs) {
      return SlabLayout{depth, slabs, schedule.in_groups, lanes > 1};
    };
    if (!ir::only_reduces(nest_)) last_.emplace(job, tile_.right, layout(step_, schedule.slabs()));
    for (const ir::Id product : products_) {
      const Factor kept = tile_.factor(product, true, kNestTile, tile_.left.first);
      const Factor swept = tile_.factor(product, false, step_, zero_);
      const int depth = schedule.slab_width(kept.inner);
      kept_.emplace_back(job, kept, layout(depth, 1));
      swept_.emplace_back(job, swept, layout(depth, schedule.slabs()),
                          is_last_transposed(swept) ? &last_->fragments : nullptr);
    }
  }

  ir::Launch write() && {
    for (Slab& slab : kept_) {
      slab.fragments.fetch(zero_, zero_);
      slab.fragments.stash(zero_, zero_);
    }
    for (int half = 0; half < 2; ++half) {
      const Val row = min(tile_.left.first + row_ + half * kEight, b_.size(tile_.sizes.rows - 1));
      rows_[half] = neighbours(writer_, row, tile_.sizes.rows);
      broadcasts_.keep_row(rows_[half]);
    }
    last_ ? multiply(last_->fragments) : reduce();
    return std::move(writer_).finish(tile_.blocks);
  }

 private:
  // Then one slab serves both. It has no zeros beyond the factor's width.
  bool is_last_transposed(const Factor& swept) const {
    return last_ && swept.inner % kBand == 0 && swept.dtype == last_->factor.dtype &&
           swept.along_inner != last_->factor.along_inner &&
           ir::are_transposes(job_.graph(), swept.id, last_->factor.id,
                              [&](ir::Id id) { return job_.reads(id); });
  }

  // ---- The sweep

  void sweep(absl::FunctionRef<void(const Band&, Val slab)> use_terms) {
    const auto compute = [&](Val start, Val slab) {
      use_terms(terms(squares(slab), start, slab), slab);
    };
    const Ring ring(b_, 2, 0);
    const Val loaded = b_.variable(b_.number(-1));  // The step whose slabs are under way.
    each_needed_step(job_, tile_, step_, schedule_.in_groups, [&](Val start) {
      const Val slab = schedule_.in_groups ? ring.next() : zero_;
      broadcasts_.fetch(start);
      b_.wait_copies();
      b_.barrier();
      b_.when(start < tile_.left.inner_end, [&] { load_slabs(start, slab); });
      if (schedule_.in_groups) {
        const Val before = b_.read(loaded);
        b_.assign(loaded, start);
        b_.when(zero_ <= before, [&] { compute(before, slab ^ 1); });
        broadcasts_.stash(slab);
      } else {
        broadcasts_.stash(slab);
        b_.wait_copies();
        b_.barrier();
        compute(start, slab);
      }
    });
    b_.wait_copies();
  }

  void load_slabs(Val start, Val slab) {
    for (Slab& each : swept_) {
      each.factor.first = start;
      each.fragments.fetch(zero_, slab);
    }
    if (last_) last_->fragments.fetch(start, slab);
    for (Slab& each : swept_) each.fragments.stash(zero_, slab);
    if (last_) last_->fragments.stash(start, slab);
  }

  std::vector<Band> squares(Val slab) {
    std::vector<Band> bands;
    for (size_t n = 0; n < products_.size(); ++n) {
      bands.push_back(new_band(b_, job_.graph()[products_[n]].dtype, step_));
      start_square(kept_[n], swept_[n].fragments, slab, bands.back());
    }
    if (schedule_.in_groups) b_.wait_mma();
    for (Band& band : bands) {
      for (Val& sum : band) sum = b_.read(sum);
    }
    return bands;
  }

  void start_square(const Slab& kept, const Fragments& right, Val slab, const Band& sums) {
    const Fragments& left = kept.fragments;
    const auto steps = static_cast<int>(ir::ceil_div(kept.factor.inner, kBand));
    if (schedule_.in_groups) {
      start_group_mma(sums, ir::Op::identity, steps, [&](int step) {
        return std::pair{left.panels(zero_, zero_, step), right.panels(slab, zero_, step)};
      });
    } else if (job_.target.keeps_narrow(kept.factor.dtype)) {
      for (int step = 0; step < steps; ++step) {
        const Val rows = left.read(zero_, first_row_, 1, step)[0];
        multiply_bands(rows, right.read(slab, zero_, step_ / kBand, step), sums);
      }
    } else {
      multiply_plainly([&](int down, Val k) { return left.read_run(zero_, row_, down, k); }, right,
                       kept.factor.inner_end, sums);
    }
  }

  // Slabs hold zeros past the inner dim, as far as a run reaches.
  void multiply_plainly(absl::FunctionRef<Val(int down, Val k)> left_run, const Fragments& right,
                        Val depth, std::span<const Val> sums) {
    const auto run = static_cast<int>(kVectorBytes / element_size(sums[0].type.dtype));
    b_.loop(zero_, depth, run, [&](Val k) {
      const std::array rows{left_run(0, k), left_run(kEight, k)};
      for (int n = 0; n < std::ssize(sums); ++n) {
        const std::array columns{right.read_run(zero_, column_, n * kEight, k),
                                 right.read_run(zero_, column_, n * kEight + 1, k)};
        const Val before = b_.read(sums[n]);
        std::vector<Val> after(4);
        for (int lane = 0; lane < 4; ++lane) {
          after[lane] = extract(before, lane);
          for (int at = 0; at < run; ++at) {
            after[lane] = multiply_add(job_.target, extract(rows[lane / 2], at),
                                       extract(columns[lane % 2], at), after[lane]);
          }
        }
        b_.assign(sums[n], b_.pack(after));
      }
    });
  }

  // Past the last row or column, a thread computes the nearest term. Such columns become neutral.
  Band terms(const std::vector<Band>& bands, Val start, Val slab) {
    const int64_t length = tile_.sizes.inner;
    const auto lanes = static_cast<int>(std::gcd(length, std::min(lanes_, 2)));
    const DType dtype = job_.graph()[tile_.left.id].dtype;
    const Val neutral = b_.neutral(nest_.combine(), dtype);
    const Val last_column = tile_.left.inner_end - lanes;
    const Val in_slabs = cast(slab * step_ + column_, int64);

    Band result;
    for (int n = 0; n < step_ / kEight; ++n) {
      std::vector<Val> four(4);
      for (int across = 0; across < 2; across += lanes) {
        const Val wanted = start + column_ + (n * kEight + across);
        const bool is_ragged = length % kNestTile != 0;
        const ir::Index column =
            neighbours(writer_, is_ragged ? min(wanted, last_column) : wanted, length, lanes);
        broadcasts_.provide(in_slabs + (n * kEight + across), column, lanes);
        for (int half = 0; half < 2; ++half) {
          const int first = 2 * half + across;
          for (size_t k = 0; k < products_.size(); ++k) {
            const Val sums = extract(bands[k][n], first, lanes);
            writer_.elements.provide_value(products_[k], {tile_.left.matrix, rows_[half], column},
                                           sums);
          }
          Val values = writer_.elements.at(tile_.left.id, {tile_.left.matrix, rows_[half], column});
          if (is_ragged) values = select(wanted <= last_column, values, neutral);
          for (int lane = 0; lane < lanes; ++lane)
            four[first + lane] = extract(splat(values, lanes), lane);
        }
      }
      result.push_back(b_.pack(four));
    }
    return result;
  }

  // ---- What becomes of the terms

  // Four neighbouring threads share each row.
  void reduce() {
    const ir::Op combine = nest_.combine();
    const ir::Type type{nest_.dtype};
    std::array totals{Accumulator(b_, combine, type), Accumulator(b_, combine, type)};
    sweep([&](const Band& terms, Val /*slab*/) {
      Val part = terms[0];
      for (size_t n = 1; n < terms.size(); ++n) part = apply(combine, part, terms[n]);
      for (int half = 0; half < 2; ++half) totals[half].add(extract(part, 2 * half, 2));
    });
    const std::array results{reduce_warp(b_, totals[0].partial(), 4),
                             reduce_warp(b_, totals[1].partial(), 4)};
    const Val half = b_.thread() & 3;
    const Val row = tile_.left.first + row_ + half * kEight;
    b_.when((half < 2) & (row < b_.size(tile_.sizes.rows)),
            [&] { tile_.deliver(row, zero_, select(half < 1, results[0], results[1])); });
  }

  void multiply(const Fragments& right) {
    const int unit = schedule_.in_groups ? ir::kPanelWidth : kBand;
    TileSums all(job_, tile_, kWarps, static_cast<int>(ir::round_up(tile_.sizes.columns, unit)));
    const std::span<const Val> sums = all.band(0);
    sweep([&](const Band& terms, Val slab) {
      const auto rows = [&](size_t step) { return joined(terms[2 * step], terms[2 * step + 1]); };
      if (schedule_.in_groups) {
        start_group_mma(sums, ir::Op::add, step_ / kBand, [&](int step) {
          return std::pair{rows(step), right.panels(slab, zero_, step)};
        });
        b_.wait_mma();
      } else if (job_.target.keeps_narrow(tile_.right.dtype)) {
        for (int step = 0; step < step_ / kBand; ++step) {
          multiply_bands(rows(step),
                         right.read(slab, zero_, static_cast<int>(sums.size()) / 2, step), sums);
        }
      } else {
        multiply_through_memory(terms, right, sums);
      }
    });
    all.deliver(lanes_);
  }

  Val joined(Val first, Val second) {
    std::vector<Val> eight(kEight);
    for (int lane = 0; lane < kEight; ++lane)
      eight[lane] = extract(lane < 4 ? first : second, lane % 4);
    return b_.pack(eight);
  }

  void multiply_through_memory(const Band& terms, const Fragments& right,
                               std::span<const Val> sums) {
    const auto run = static_cast<int>(kVectorBytes / element_size(tile_.dtype));
    const int pitch = step_ + run;
    const int array = b_.shared_array(tile_.dtype, int64_t{kNestTile} * pitch);
    const Val own = cast(row_ * pitch + column_, int64);
    for (int n = 0; n < std::ssize(terms); ++n) {
      for (int half = 0; half < 2; ++half) {
        b_.store(array, own + (half * pitch + n) * kEight, extract(terms[n], 2 * half, 2), true);
      }
    }
    b_.barrier();
    const auto left_run = [&](int down, Val k) {
      return b_.load(array, cast(row_ * pitch + k, int64) + down * pitch, run, true);
    };
    multiply_plainly(left_run, right, b_.number(step_), sums);
  }

  const Job& job_;
  const ir::Value& nest_;
  std::vector<ir::Id> products_;
  Schedule schedule_;
  int step_;
  int lanes_;  // Of the maps after the nest.
  Writer writer_;
  Builder& b_;
  Tile tile_;
  Broadcasts broadcasts_;
  Val zero_;
  Val first_row_;                  // The warp's, in the tile.
  Val row_;                        // The thread's first.
  Val column_;                     // The thread's first, in each 8.
  std::array<ir::Index, 2> rows_;  // The thread's, in the matrix.
  std::deque<Slab> kept_;          // The two factors of each product.
  std::deque<Slab> swept_;
  std::optional<Slab> last_;  // The factor that multiplies the terms.
};

}  // namespace

ir::Launch lower_gpu_nest(const Job& job, int lanes) {
  const ir::Graph& graph = job.graph();
  const ir::Value& nest = graph[job.group.leader];
  bool suits_groups = true;
  std::vector<ir::NestFactor> factors;
  for (const ir::Id id : tile_products(job)) {
    const ir::Value& factor = graph[graph[id].operands[0]];
    factors.push_back({factor.dtype, factor.shape[2]});
    suits_groups &= job.target.has_group_mma(factor.dtype);
  }
  std::optional<ir::NestFactor> last;
  if (!ir::only_reduces(nest)) {
    const DType dtype = graph[nest.operands[1]].dtype;
    last = {job.target.keeps_narrow(dtype) ? dtype : sums_of(dtype), nest.shape[2]};
    suits_groups &= job.target.has_group_mma(dtype);
  }
  if (suits_groups) {
    ir::Launch launch = GpuNestKernel(job, {kNestTile, true}, lanes).write();
    if (ir::shared_bytes(launch.kernel) <= job.target.shared_bytes) return launch;
  }
  return GpuNestKernel(job, {ir::nest_step(factors, last, job.target), false}, lanes).write();
}

}  // namespace lazyfuse::codegen
