// How a GPU block reads a slab of a factor: its side of the tile by a stretch of the inner dim.
#pragma once

#include <vector>

#include "codegen/shapes/matmul/tile.h"

namespace lazyfuse::codegen {

// Where a load goes in a slab, whose lines run as the factor does in memory. The constants are
// added to the registers, and are kept apart so that they can end up in the instruction.
struct Spot {
  Val line;
  Val along;
  int more_lines = 0;
  int more_along = 0;
};

class SlabLoader {
 public:
  using Take = absl::FunctionRef<void(const Spot&, Val values)>;

  // A load is as wide as the factor's contiguous dim allows, up to `most_lanes`. Neighbouring
  // threads load neighbours in memory, up to `longest_run` elements.
  SlabLoader(const Factor& factor, int depth, int most_lanes, int longest_run = INT32_MAX);

  // Starts the loads of the slab that begins at `start` of the inner dim.
  void fetch(Val start);
  // Whether those loads can go to shared memory without passing through registers.
  bool only_copies() const;

  // These hand over each load, with zeros for those past the inner dim. The first is for loads that
  // pass through registers, and may hand over a spot twice.
  void unload(Val start, Take take) const;
  void hand_over_copies(Val start, Take take) const;

 private:
  Spot spot(int n) const;
  Val inner_of(const Spot& spot) const;

  const Factor& factor_;
  Builder& b_;
  int depth_;
  int lanes_;
  int run_;   // The elements of a line that neighbouring threads load.
  int runs_;  // In a line.
  int lines_at_once_;
  std::vector<Val> fetched_;
};

// Counts round and round the slabs that shared memory holds of a factor.
class Ring {
 public:
  Ring(Builder& b, int size, int first) : size_(size), count_(b.variable(b.number(first))) {}

  Val next() const;

 private:
  int size_;
  Val count_;
};

// The main loop of a GPU's product. Each round loads one slab of both factors into a ring in shared
// memory, and has `multiply` take the one that it loaded `ahead` rounds before.
struct Pipeline {
  int depth;  // Of a slab.
  int slabs = 2;
  int ahead = 1;
  bool is_async = false;  // Whether `multiply` only starts a Code::group_mma.

  void run(const Tile& tile, auto& left, auto& right, auto multiply) const {
    Builder& b = *tile.inner_begin.builder;
    const Ring loaded(b, slabs, 0);
    const Ring multiplied(b, slabs, slabs - ahead);
    const Val end = tile.left.inner_end;
    b.loop(tile.inner_begin, end + ahead * depth, depth, [&](Val start) {
      const Val into = loaded.next();
      const Val from = multiplied.next();
      const auto multiply_if_loaded = [&] {
        b.when(tile.inner_begin + ahead * depth <= start, [&] { multiply(from); });
      };
      if constexpr (requires { left.request(start, into); }) {
        b.when(start < end, [&] {
          left.request(start, into);
          right.request(start, into);
        });
      }
      if (is_async) multiply_if_loaded();
      b.when(is_async ? std::optional(start < end) : std::nullopt, [&] {
        left.fetch(start, into);
        right.fetch(start, into);
        if (!is_async) multiply_if_loaded();
        left.stash(start, into);
        right.stash(start, into);
      });
      b.wait_copies(ahead - 1);
      if (is_async) b.wait_mma(slabs - ahead - 1);
      b.barrier();
    });
    if (is_async) b.wait_mma();
  }
};

}  // namespace lazyfuse::codegen
