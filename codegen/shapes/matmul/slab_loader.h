// How a GPU block reads a slab of a factor: its side of the tile by a stretch of the inner dim.
#pragma once

#include <bit>
#include <vector>

#include "codegen/shapes/matmul/tile.h"

namespace lazyfuse::codegen {

class SlabLoader {
 public:
  // A load is as wide as the factor's contiguous dim allows, up to `most_lanes`.
  SlabLoader(const Factor& factor, int depth, int most_lanes);

  // Starts the loads of the slab that begins at `start` of the inner dim.
  void fetch(Val start);
  // Hands over each load and its position in the slab. Then it hands over zeros for those
  // past the inner dim.
  void unload(Val start, absl::FunctionRef<void(Val outer, Val inner, Val values)> take);

 private:
  std::pair<Val, Val> piece(Val n) const;

  const Factor& factor_;
  Builder& b_;
  int depth_;
  int lanes_;
  std::vector<Val> fetched_;
};

// The main loop of a GPU's product. Each round fetches one slab of both factors into one half of
// shared memory, and has `multiply` take the slab before it from the other half.
void walk_slabs(const Tile& tile, int depth, auto& left, auto& right, auto multiply) {
  Builder& b = *tile.inner_begin.builder;
  b.loop(tile.inner_begin, tile.left.inner_end + depth, depth, [&](Val start) {
    const Val half = (start >> std::countr_zero<unsigned>(depth)) & 1;
    left.fetch(start);
    right.fetch(start);
    b.when(tile.inner_begin < start, [&] { multiply(half ^ 1); });
    left.stash(start, half);
    right.stash(start, half);
    b.barrier();
  });
}

}  // namespace lazyfuse::codegen
