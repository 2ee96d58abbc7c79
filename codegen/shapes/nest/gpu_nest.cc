// The GPU's nest kernel. Each warp keeps a band of rows. At each step it has that band of every
// product in registers, as Code::mma leaves its sums, and computes the terms right there. Two sets
// of such sums are just what Code::mma takes as its left factor.
#include <algorithm>
#include <deque>
#include <numeric>

#include "codegen/shapes/matmul/fragments.h"
#include "codegen/shapes/nest/nest.h"
#include "codegen/shapes/shapes.h"
#include "ir/plan/nest.h"

namespace lazyfuse::codegen {
namespace {

using ir::kNestTile;
using ir::kWarpSize;

constexpr int kThreads = kNestTile / kBand * kWarpSize;
constexpr int kEight = 8;  // A thread has two rows so far apart, and two of each so many columns.

// One vector of four for each 8 columns: the thread's two columns of its first row, then of its
// second.
using Band = std::vector<Val>;

struct Slab {
  Slab(const Factor& given, int depth, bool may_use_vectors)
      : factor(given), fragments(factor, depth, 1, may_use_vectors) {}

  Factor factor;
  Fragments fragments;
};

class GpuNestKernel {
 public:
  GpuNestKernel(const Job& job, int lanes)
      : job_(job),
        nest_(job.graph()[job.group.leader]),
        products_(tile_products(job)),
        lanes_(std::min(lanes, 2)),
        writer_(job, nest_.shape, kThreads, lanes_),
        b_(writer_.builder),
        tile_(job, writer_, kNestTile, ir::NestFactor{nest_.dtype, nest_.shape[2]}.slab_width()),
        zero_(b_.number(0)),
        first_row_((b_.thread() >> 5) * kBand),
        row_(first_row_ + ((b_.thread() >> 2) & (kEight - 1))),
        column_((b_.thread() & 3) * 2) {
    std::vector<ir::NestFactor> factors;
    for (const ir::Id id : products_) {
      const ir::Value& factor = job.graph()[job.graph()[id].operands[0]];
      factors.push_back({factor.dtype, factor.shape[2]});
    }
    std::optional<ir::NestFactor> last;
    if (!ir::only_reduces(nest_)) last = {tile_.right.dtype, tile_.right.extent};
    step_ = ir::nest_step(factors, last, job.target);

    for (size_t n = 0; n < products_.size(); ++n) {
      const int depth = factors[n].slab_width();
      kept_.emplace_back(tile_.factor(products_[n], true, kNestTile, tile_.left.first), depth,
                         lanes > 1);
      swept_.emplace_back(tile_.factor(products_[n], false, step_, zero_), depth, lanes > 1);
    }
    if (last) last_.emplace(tile_.right, step_, lanes > 1);
  }

  ir::Launch write() && {
    for (Slab& slab : kept_) {
      slab.fragments.fetch(zero_);
      slab.fragments.stash(zero_, zero_);
    }
    last_ ? multiply(last_->fragments) : reduce();
    return std::move(writer_).finish(tile_.blocks);
  }

 private:
  // ---- The sweep

  void sweep(absl::FunctionRef<void(const Band&)> use_terms) {
    b_.loop(zero_, tile_.left.inner_end, step_, [&](Val start) {
      b_.when(is_needed(job_, tile_, start), [&] {
        load_slabs(start);
        std::vector<Band> bands;
        bands.reserve(products_.size());
        for (size_t n = 0; n < products_.size(); ++n) bands.push_back(product(n));
        use_terms(terms(bands, start));
      });
    });
  }

  // The loads are under way while the block waits for its slowest warp to leave the last slabs.
  void load_slabs(Val start) {
    for (Slab& slab : swept_) {
      slab.factor.first = start;
      slab.fragments.fetch(zero_);
    }
    if (last_) last_->fragments.fetch(start);
    b_.barrier();
    for (Slab& slab : swept_) slab.fragments.stash(zero_, zero_);
    if (last_) last_->fragments.stash(start, zero_);
    b_.barrier();
  }

  Band new_sums(DType dtype, int64_t columns) {
    Band sums(ir::round_up(columns, kBand) / kEight);
    for (Val& sum : sums) sum = b_.variable(splat(b_.constant(dtype, 0), 4));
    return sums;
  }

  Band product(size_t n) {
    const Fragments& left = kept_[n].fragments;
    const Fragments& right = swept_[n].fragments;
    const Factor& factor = kept_[n].factor;
    Band sums = new_sums(job_.graph()[products_[n]].dtype, step_);
    if (job_.target.keeps_narrow(factor.dtype)) {
      for (int step = 0; step < ir::ceil_div(factor.inner, kBand); ++step) {
        const Val rows = left.read(zero_, first_row_, 1, step)[0];
        multiply_bands(rows, right.read(zero_, zero_, step_ / kBand, step), sums);
      }
    } else {
      multiply_plainly([&](int down, Val k) { return left.read_run(row_, down, k); }, right,
                       factor.inner_end, sums);
    }
    for (Val& sum : sums) sum = b_.read(sum);
    return sums;
  }

  // Slabs hold zeros past the inner dim, as far as a run reaches.
  void multiply_plainly(absl::FunctionRef<Val(int down, Val k)> left_run, const Fragments& right,
                        Val depth, const Band& sums) {
    const auto run = static_cast<int>(kVectorBytes / element_size(sums[0].type.dtype));
    b_.loop(zero_, depth, run, [&](Val k) {
      const std::array rows{left_run(0, k), left_run(kEight, k)};
      for (int n = 0; n < std::ssize(sums); ++n) {
        const std::array columns{right.read_run(column_, n * kEight, k),
                                 right.read_run(column_, n * kEight + 1, k)};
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
  Band terms(const std::vector<Band>& bands, Val start) {
    const int64_t length = tile_.sizes.inner;
    const auto lanes = static_cast<int>(std::gcd(length, lanes_));
    const DType dtype = job_.graph()[tile_.left.id].dtype;
    const Val neutral = b_.neutral(nest_.combine(), dtype);
    const Val last_row = b_.size(tile_.sizes.rows - 1);
    const Val last_column = tile_.left.inner_end - lanes;
    const auto row_at = [&](int down) {
      return neighbours(writer_, min(tile_.left.first + row_ + down, last_row), tile_.sizes.rows);
    };
    const std::array rows{row_at(0), row_at(kEight)};

    Band result;
    for (int n = 0; n < step_ / kEight; ++n) {
      std::vector<Val> four(4);
      for (int across = 0; across < 2; across += lanes) {
        const Val wanted = start + column_ + (n * kEight + across);
        const bool is_ragged = length % kNestTile != 0;
        const ir::Index column =
            neighbours(writer_, is_ragged ? min(wanted, last_column) : wanted, length, lanes);
        for (int half = 0; half < 2; ++half) {
          const int first = 2 * half + across;
          for (size_t k = 0; k < products_.size(); ++k) {
            const Val sums = extract(bands[k][n], first, lanes);
            writer_.elements.provide_value(products_[k], {tile_.left.matrix, rows[half], column},
                                           sums);
          }
          Val values = writer_.elements.at(tile_.left.id, {tile_.left.matrix, rows[half], column});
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
    sweep([&](const Band& terms) {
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
    const Band sums = new_sums(tile_.dtype, tile_.sizes.columns);
    sweep([&](const Band& terms) {
      if (!job_.target.keeps_narrow(tile_.right.dtype))
        return multiply_through_memory(terms, right, sums);
      for (int step = 0; step < step_ / kBand; ++step) {
        const Val rows = joined(terms[size_t{2} * step], terms[size_t{2} * step + 1]);
        multiply_bands(rows, right.read(zero_, zero_, static_cast<int>(sums.size()) / 2, step),
                       sums);
      }
    });
    deliver(sums);
  }

  Val joined(Val first, Val second) {
    std::vector<Val> eight(kEight);
    for (int lane = 0; lane < kEight; ++lane)
      eight[lane] = extract(lane < 4 ? first : second, lane % 4);
    return b_.pack(eight);
  }

  void multiply_through_memory(const Band& terms, const Fragments& right, const Band& sums) {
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

  // A loop, so that the maps are written out for 8 columns only. Registers have no index, so each
  // round takes the first sums and moves the others up.
  void deliver(const Band& sums) {
    const auto lanes = static_cast<int>(std::gcd(tile_.sizes.columns, lanes_));
    const Val columns = b_.size(tile_.sizes.columns);
    b_.loop(column_, columns, kEight, [&](Val first) {
      for (int lane = 0; lane < 4; lane += lanes) {
        const Val row = tile_.left.first + row_ + lane / 2 * kEight;
        const Val column = first + lane % 2;
        b_.when((column < columns) & (row < b_.size(tile_.sizes.rows)),
                [&] { tile_.deliver(row, column, extract(b_.read(sums[0]), lane, lanes)); });
      }
      for (size_t n = 1; n < sums.size(); ++n) b_.assign(sums[n - 1], b_.read(sums[n]));
    });
  }

  const Job& job_;
  const ir::Value& nest_;
  std::vector<ir::Id> products_;
  int lanes_;  // Of the terms, and of the maps after the nest.
  Writer writer_;
  Builder& b_;
  Tile tile_;
  Val zero_;
  Val first_row_;  // The warp's, in the tile.
  Val row_;        // The thread's first.
  Val column_;     // The thread's first, in each 8.
  int step_ = 0;
  std::deque<Slab> kept_;  // The two factors of each product.
  std::deque<Slab> swept_;
  std::optional<Slab> last_;  // The factor that multiplies the terms.
};

}  // namespace

ir::Launch lower_gpu_nest(const Job& job, int lanes) { return GpuNestKernel(job, lanes).write(); }

}  // namespace lazyfuse::codegen
