// The GPU's nest kernel. Each warp keeps a band of rows. At each step it has that band of every
// product in registers, as Code::mma leaves its sums, and computes the terms right there. Two sets
// of such sums are just what Code::mma takes as its left factor.
#include <algorithm>
#include <deque>

#include "codegen/shapes/matmul/tile_sums.h"
#include "codegen/shapes/nest/nest.h"
#include "codegen/shapes/nest/sweep.h"
#include "codegen/shapes/nest/terms.h"
#include "codegen/shapes/shapes.h"
#include "ir/plan/nest.h"

namespace lazyfuse::codegen {
namespace {

using ir::kNestTile;
using ir::kWarpSize;

constexpr int kWarps = kNestTile / kBand;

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

// What becomes of one nest's terms.
struct Sink {
  ir::Id id = ir::kNone;
  std::optional<Slab> last{};  // The factor that multiplies them, and the sums of that.
  Band sums{};
  std::vector<Accumulator> totals{};  // Or else one for each of the thread's rows.
};

class GpuNestKernel {
 public:
  GpuNestKernel(const Job& job, const Schedule& schedule, int lanes)
      : job_(job),
        nest_(job.graph()[job.group.leader]),
        products_(squares_of(job)),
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
    for (const ir::Id id : nests_of(job)) {
      Sink& sink = sinks_.emplace_back();
      sink.id = id;
      if (ir::only_reduces(job.graph()[id])) continue;
      sink.last.emplace(job, tile_.factor(id, false, tile_.right.side, tile_.right.first),
                        layout(step_, schedule.slabs()));
    }
    for (const ir::Id product : products_) {
      const Factor kept = tile_.factor(product, true, kNestTile, tile_.left.first);
      const Factor swept = tile_.factor(product, false, step_, zero_);
      const int depth = schedule.slab_width(kept.inner);
      kept_.emplace_back(job, kept, layout(depth, 1));
      swept_.emplace_back(job, swept, layout(depth, schedule.slabs()), transpose_of(swept));
    }
  }

  ir::Launch write() && {
    for (Slab& slab : kept_) {
      slab.fragments.request(zero_, zero_);
      slab.fragments.fetch(zero_, zero_);
      slab.fragments.stash(zero_, zero_);
    }
    const Terms terms(job_, tile_, broadcasts_, row_, column_, lanes_);
    std::optional<TileSums> sums;
    if (!ir::only_reduces(nest_)) sums.emplace(job_, tile_, kWarps, columns_of_sums());
    for (Sink& sink : sinks_) start(sink, sums);
    for (const Slab& slab : kept_) slab.fragments.wait(zero_);
    sweep(terms);
    deliver(sums);
    return std::move(writer_).finish(tile_.blocks);
  }

 private:
  // Then one slab serves both. It has no zeros beyond the factor's width.
  const Fragments* transpose_of(const Factor& swept) const {
    const auto is_stored = [&](ir::Id id) { return job_.reads(id); };
    for (const Sink& sink : sinks_) {
      if (sink.last && swept.inner % kBand == 0 && swept.dtype == sink.last->factor.dtype &&
          swept.along_inner != sink.last->factor.along_inner &&
          ir::are_transposes(job_.graph(), swept.id, sink.last->factor.id, is_stored)) {
        return &sink.last->fragments;
      }
    }
    return nullptr;
  }

  int columns_of_sums() const {
    const int unit = schedule_.in_groups ? ir::kPanelWidth : kBand;
    return static_cast<int>(ir::round_up(tile_.sizes.columns, unit));
  }

  void each_last(absl::FunctionRef<void(Fragments&)> body) {
    for (Sink& sink : sinks_) {
      if (sink.last) body(sink.last->fragments);
    }
  }

  // ---- The sweep

  void sweep(const Terms& terms) {
    const auto compute = [&](Val start, Val slab) {
      const std::vector<Val> conditions = terms.conditions(start);
      for (const Slab& each : swept_) each.fragments.wait(slab);
      each_last([&](const Fragments& last) { last.wait(slab); });
      take(terms.compute(squares(slab), conditions, start, slab * step_), slab);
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
      each.fragments.request(zero_, slab);
      each.fragments.fetch(zero_, slab);
    }
    each_last([&](Fragments& last) {
      last.request(start, slab);
      last.fetch(start, slab);
    });
    for (Slab& each : swept_) each.fragments.stash(zero_, slab);
    each_last([&](Fragments& last) { last.stash(start, slab); });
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

  // ---- What becomes of the terms

  void start(Sink& sink, const std::optional<TileSums>& of_leader) {
    const ir::Value& nest = job_.graph()[sink.id];
    if (!sink.last) {
      for (int half = 0; half < 2; ++half) {
        sink.totals.emplace_back(b_, nest.combine(), ir::Type{nest.dtype});
      }
    } else if (of_leader && sink.id == job_.group.leader) {
      sink.sums.assign(of_leader->band(0).begin(), of_leader->band(0).end());
    } else {
      sink.sums = new_band(b_, tile_.dtype, columns_of_sums());
    }
  }

  void take(const std::vector<Band>& terms, Val slab) {
    for (size_t k = 0; k < sinks_.size(); ++k) {
      if (sinks_[k].last) multiply(terms[k], *sinks_[k].last, slab, sinks_[k].sums);
    }
    for (size_t k = 0; k < sinks_.size(); ++k) {
      if (!sinks_[k].last) reduce(terms[k], sinks_[k]);
    }
    if (schedule_.in_groups && !ir::only_reduces(nest_)) b_.wait_mma();
  }

  void reduce(const Band& terms, Sink& sink) const {
    const ir::Op combine = job_.graph()[sink.id].combine();
    Val part = terms[0];
    for (size_t n = 1; n < terms.size(); ++n) part = apply(combine, part, terms[n]);
    for (int half = 0; half < 2; ++half) sink.totals[half].add(extract(part, 2 * half, 2));
  }

  void multiply(const Band& terms, const Slab& last, Val slab, std::span<const Val> sums) {
    const Fragments& right = last.fragments;
    const auto rows = [&](size_t step) { return joined(terms[2 * step], terms[2 * step + 1]); };
    if (schedule_.in_groups) {
      start_group_mma(sums, ir::Op::add, step_ / kBand, [&](int step) {
        return std::pair{rows(step), right.panels(slab, zero_, step)};
      });
    } else if (job_.target.keeps_narrow(last.factor.dtype)) {
      for (int step = 0; step < step_ / kBand; ++step) {
        multiply_bands(rows(step), right.read(slab, zero_, static_cast<int>(sums.size()) / 2, step),
                       sums);
      }
    } else {
      multiply_through_memory(terms, right, sums);
    }
  }

  // Four neighbouring threads share each row, and the first two of them finish one each.
  void deliver(std::optional<TileSums>& sums) {
    const Val half = b_.thread() & 3;
    Results of_row;
    for (Sink& sink : sinks_) {
      if (!sink.last) {
        const Val upper = reduce_warp(b_, sink.totals[0].partial(), 4);
        const Val lower = reduce_warp(b_, sink.totals[1].partial(), 4);
        of_row.emplace_back(sink.id, select(half < 1, upper, lower));
        sink.sums = {b_.variable(b_.pack({upper, upper, lower, lower}))};
      }
      if (sums && sink.id != job_.group.leader) sums->add_sibling(sink.id, sink.sums);
    }
    const Val row = tile_.left.first + row_ + half * kEight;
    b_.when((half < 2) & (row < b_.size(tile_.sizes.rows)), [&] {
      const ir::Place place{tile_.left.matrix, neighbours(writer_, row, tile_.sizes.rows), 0};
      for (const auto& [id, result] : of_row) writer_.elements.provide_result(id, result);
      if (sums) {
        const Shape rows{tile_.sizes.batch, tile_.sizes.rows, 1};
        writer_.finish_rows(writer_.algebra.flatten(place, rows), 1, {});
      } else {
        writer_.visit(std::array{Cell{place}});
      }
    });
    if (sums) sums->deliver(lanes_);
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
  const ir::Value& nest_;  // The leader.
  std::vector<ir::Id> products_;
  Schedule schedule_;
  int step_;
  int lanes_;  // Of the maps after the nest.
  Writer writer_;
  Builder& b_;
  Tile tile_;
  Broadcasts broadcasts_;
  Val zero_;
  Val first_row_;          // The warp's, in the tile.
  Val row_;                // The thread's first.
  Val column_;             // The thread's first, in each 8.
  std::deque<Slab> kept_;  // The two factors of each product.
  std::deque<Slab> swept_;
  std::deque<Sink> sinks_;
};

}  // namespace

ir::Launch lower_gpu_nest(const Job& job, int lanes) {
  const ir::NestFactors factors = ir::factors_of(job.graph(), nests_of(job));
  const auto suits_groups = [&](const ir::NestFactor& factor) {
    return job.target.has_group_mma(factor.dtype);
  };
  if (std::ranges::all_of(factors.of_squares, suits_groups) &&
      std::ranges::all_of(factors.of_terms, suits_groups)) {
    ir::Launch launch = GpuNestKernel(job, {kNestTile, true}, lanes).write();
    if (ir::shared_bytes(launch.kernel) <= job.target.shared_bytes) return launch;
  }
  return GpuNestKernel(job, {ir::nest_step(factors, job.target), false}, lanes).write();
}

}  // namespace lazyfuse::codegen
