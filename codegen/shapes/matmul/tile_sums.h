// A tile's sums in the registers of a block's warps, as tensor cores leave them.
#pragma once

#include <span>
#include <vector>

#include "codegen/shapes/matmul/fragments.h"

namespace lazyfuse::codegen {

// Variables of 4 zeros, one for each 8 columns of a band.
std::vector<Val> new_band(Builder& b, DType dtype, int columns);

class TileSums {
 public:
  // The warps share out the tile's rows, and its first so many columns. Neighbouring warps lie
  // below each other.
  TileSums(const Job& job, Tile& tile, int warps_down, int columns);

  int bands() const { return bands_; }  // Of each warp.
  std::span<const Val> band(int n) const;
  Val first_row() const { return warp_row_ * (bands_ * kBand); }  // The warp's, in the tile.
  Val first_column() const { return first_column_; }

  // Takes in the variables of another result, laid out as the warp's band. A result with a single
  // column has one variable, with the column in all four lanes of each row.
  void add_sibling(ir::Id id, std::vector<Val> sums) { siblings_.push_back({id, std::move(sums)}); }

  // Hands them to the maps after the product, once the block is done with its slabs.
  void deliver(int lanes, bool are_rows_paired = false, bool are_columns_paired = false);

 private:
  struct Sibling {
    ir::Id id;
    std::vector<Val> sums;
    int array = 0;

    bool is_column() const { return sums.size() == 1; }
  };

  void stash_siblings(Val row, Val own);
  Results load_siblings(Val line, Val column, int lanes) const;
  void deliver_lines(int array, Val band, int lanes);

  const Job& job_;
  Tile& tile_;
  Builder& b_;
  int warps_down_;
  int bands_;
  int pitch_;  // Of the sums on their way through shared memory.
  Val warp_row_;
  Val first_column_;
  std::vector<Val> sums_;  // The warp's first band, then the next.
  std::vector<Sibling> siblings_;
};

}  // namespace lazyfuse::codegen
