#include "codegen/shapes/matmul/slab_loader.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace lazyfuse::codegen {

SlabLoader::SlabLoader(Tile& tile, const Factor& factor, int depth, int most_lanes)
    : tile_(tile),
      factor_(factor),
      b_(*factor.first.builder),
      depth_(depth),
      lanes_(static_cast<int>(
          std::gcd(factor.along_inner ? tile.sizes.inner : factor.extent, most_lanes))),
      fetched_(factor.side * depth / lanes_ / b_.threads()) {}

// Past an edge it reads the nearest elements, so that no load needs a branch.
void SlabLoader::fetch(Val start) {
  const Val last_outer = b_.size(factor_.extent - (factor_.along_inner ? 1 : lanes_));
  const Val last_inner = tile_.inner_end - (factor_.along_inner ? lanes_ : 1);
  for (int n = 0; n < std::ssize(fetched_); ++n) {
    const auto [outer, inner] = piece(b_.number(n));
    fetched_[n] = tile_.fetch(factor_, min(factor_.first + outer, last_outer),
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
  b_.when(tile_.inner_end < start + depth_, [&] {
    const Val zeros = splat(b_.constant(tile_.factor_dtype, 0), lanes_);
    b_.loop(b_.number(0), b_.number(static_cast<int>(fetched_.size())), 1, [&](Val n) {
      const auto [outer, inner] = piece(n);
      b_.when(tile_.inner_end <= start + inner, [&] { take(outer, inner, zeros); });
    });
  });
}

// The outer and inner position in the slab of the thread's nth load. Neighbouring threads load
// neighbours in memory.
std::pair<Val, Val> SlabLoader::piece(Val n) const {
  const int threads_in_line = (factor_.along_inner ? depth_ : factor_.side) / lanes_;
  const Val along = (b_.thread() & (threads_in_line - 1)) * lanes_;
  const Val line = (b_.thread() >> std::countr_zero<unsigned>(threads_in_line)) +
                   n * (b_.threads() / threads_in_line);
  return factor_.along_inner ? std::pair(line, along) : std::pair(along, line);
}

}  // namespace lazyfuse::codegen
