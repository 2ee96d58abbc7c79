#include "codegen/shapes/matmul/slab_loader.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace lazyfuse::codegen {
namespace {

int log2_of(int power) { return std::countr_zero<unsigned>(power); }

}  // namespace

SlabLoader::SlabLoader(const Factor& factor, int depth, int most_lanes, int longest_run)
    : factor_(factor),
      b_(factor.writer->builder),
      depth_(depth),
      lanes_(static_cast<int>(std::gcd(factor.along_inner ? factor.inner : factor.extent,
                                       std::min(most_lanes, factor.side * depth / b_.threads())))),
      fetched_(factor.side * depth / lanes_ / b_.threads()) {
  const int width = factor.along_inner ? depth : factor.side;
  run_ = std::min({width, longest_run, b_.threads() * lanes_});
  runs_ = width / run_;
  lines_at_once_ = b_.threads() * lanes_ / run_;
}

// Past an edge it reads the nearest elements, so that no load needs a branch. Loads of one line, or
// at one place in their lines, share that index and all that is worked out from it.
void SlabLoader::fetch(Val start) {
  const auto index = [&](bool is_inner, Val in_slab, int lanes) {
    const Val first = (is_inner ? start : factor_.first) + in_slab;
    const Val last = is_inner ? factor_.inner_end - lanes : b_.size(factor_.extent - lanes);
    return neighbours(*factor_.writer, min(first, last), is_inner ? factor_.inner : factor_.extent,
                      lanes);
  };
  const bool along_inner = factor_.along_inner;
  std::vector<ir::Index> runs;
  ir::Index line;
  for (int n = 0; n < std::ssize(fetched_); ++n) {
    const Spot at = spot(n);
    if (n < runs_) runs.push_back(index(along_inner, at.along + at.more_along, lanes_));
    if (n % runs_ == 0) line = index(!along_inner, at.line + at.more_lines, 1);
    const ir::Index& run = runs[n % runs_];
    fetched_[n] = splat(along_inner ? factor_.at(line, run) : factor_.at(run, line), lanes_);
  }
}

bool SlabLoader::only_copies() const {
  return lanes_ * element_size(factor_.dtype) >= 4 &&
         std::ranges::all_of(fetched_, [&](Val values) { return b_.is_copy(values); });
}

// Selecting the zeros instead would take an instruction for each element of every slab, and the
// driver would move those to just behind the loads, and wait there.
void SlabLoader::unload(Val start, Take take) const {
  for (int n = 0; n < std::ssize(fetched_); ++n) take(spot(n), fetched_[n]);
  b_.when(factor_.inner_end < start + depth_, [&] {
    const Val zeros = splat(b_.constant(factor_.dtype, 0), lanes_);
    b_.loop(b_.number(0), b_.number(static_cast<int>(fetched_.size())), 1, [&](Val n) {
      const Spot first = spot(0);
      const Val line = apply(ir::Op::div, n, runs_);
      const Spot at{first.line + line * lines_at_once_, first.along + (n - line * runs_) * run_};
      b_.when(factor_.inner_end <= start + inner_of(at), [&] { take(at, zeros); });
    });
  });
}

// Copies pass the first cache. Under a thin factor most would ask the second for the same few
// lines.
void SlabLoader::hand_over_copies(Val start, Take take) const {
  const bool is_thin = factor_.extent < factor_.side;
  for (int n = 0; n < std::ssize(fetched_); ++n) {
    const Spot at = spot(n);
    Val is_wanted = start + inner_of(at) < factor_.inner_end;
    if (is_thin) {
      const Val outer = factor_.along_inner ? at.line + at.more_lines : at.along + at.more_along;
      is_wanted = is_wanted & (factor_.first + outer < b_.size(factor_.extent));
    }
    take(at, select(is_wanted, fetched_[n], 0));
  }
}

// Of the thread's nth load.
Spot SlabLoader::spot(int n) const {
  const int threads_in_run = run_ / lanes_;
  return {b_.thread() >> log2_of(threads_in_run), (b_.thread() & (threads_in_run - 1)) * lanes_,
          n / runs_ * lines_at_once_, n % runs_ * run_};
}

Val SlabLoader::inner_of(const Spot& spot) const {
  return factor_.along_inner ? spot.along + spot.more_along : spot.line + spot.more_lines;
}

Val Ring::next() const {
  Builder& b = *count_.builder;
  const Val now = b.read(count_);
  b.assign(count_, size_ == 2 ? now ^ 1 : select(now < size_ - 1, now + 1, 0));
  return now;
}

}  // namespace lazyfuse::codegen
