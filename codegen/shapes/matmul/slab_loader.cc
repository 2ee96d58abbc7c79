#include "codegen/shapes/matmul/slab_loader.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace lazyfuse::codegen {

SlabLoader::SlabLoader(const Factor& factor, int depth, int most_lanes)
    : factor_(factor),
      b_(factor.writer->builder),
      depth_(depth),
      lanes_(static_cast<int>(std::gcd(factor.along_inner ? factor.inner : factor.extent,
                                       std::min(most_lanes, factor.side * depth / b_.threads())))),
      fetched_(factor.side * depth / lanes_ / b_.threads()) {}

// Past an edge it reads the nearest elements, so that no load needs a branch.
void SlabLoader::fetch(Val start) {
  const Val last_outer = b_.size(factor_.extent - (factor_.along_inner ? 1 : lanes_));
  const Val last_inner = factor_.inner_end - (factor_.along_inner ? lanes_ : 1);
  for (int n = 0; n < std::ssize(fetched_); ++n) {
    const auto [outer, inner] = piece(b_.number(n));
    fetched_[n] = factor_.fetch(min(factor_.first + outer, last_outer),
                                min(start + inner, last_inner), lanes_);
  }
}

// Selecting the zeros instead would take an instruction for each element of every slab, and the
// driver would move those to just behind the loads, and wait there.
void SlabLoader::unload(Val start, absl::FunctionRef<void(Val, Val, Val)> take) {
  for (int n = 0; n < std::ssize(fetched_); ++n) {
    const auto [outer, inner] = piece(b_.number(n));
    take(outer, inner, fetched_[n]);
  }
  b_.when(factor_.inner_end < start + depth_, [&] {
    const Val zeros = splat(b_.constant(factor_.dtype, 0), lanes_);
    b_.loop(b_.number(0), b_.number(static_cast<int>(fetched_.size())), 1, [&](Val n) {
      const auto [outer, inner] = piece(n);
      b_.when(factor_.inner_end <= start + inner, [&] { take(outer, inner, zeros); });
    });
  });
}

// The outer and inner position in the slab of the thread's nth load. Neighbouring threads load
// neighbours in memory.
std::pair<Val, Val> SlabLoader::piece(Val n) const {
  const int threads_in_line = (factor_.along_inner ? depth_ : factor_.side) / lanes_;
  const int shift = std::countr_zero<unsigned>(threads_in_line);
  // Where the block covers whole lines, all of a thread's loads share their place in the line.
  const bool covers_lines = threads_in_line <= b_.threads();
  const Val number = covers_lines ? b_.thread() : b_.thread() + n * b_.threads();
  const Val along = (number & (threads_in_line - 1)) * lanes_;
  Val line = number >> shift;
  if (covers_lines) line = line + n * (b_.threads() >> shift);
  return factor_.along_inner ? std::pair(line, along) : std::pair(along, line);
}

}  // namespace lazyfuse::codegen
