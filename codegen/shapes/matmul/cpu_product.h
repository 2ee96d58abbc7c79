// A tile of sums on a CPU's stack, which a patch of registers sweeps for each pair of slabs.
#pragma once

#include "codegen/shapes/matmul/cpu_slab.h"

namespace lazyfuse::codegen {

class CpuProduct {
 public:
  // Each factor is packed with vectors of at most so many lanes.
  CpuProduct(const Job& job, const Factor& left, const Factor& right, int depth, int left_lanes,
             int right_lanes);

  void clear();
  // Multiplies the slabs as they were last packed. Each slab's sums start from 0 and then join the
  // tile's, which also keeps rounding errors small.
  void multiply(Val depth, Val has_earlier_sums);
  Val sums(Val row, Val column, int lanes) const;  // Both count from the tile's corner.

  // Hands the sums to the maps after them.
  void deliver(Tile& tile, int lanes) const;

  CpuSlab left;
  CpuSlab right;

 private:
  using MultiplyAdd = absl::FunctionRef<Val(Val, Val, Val)>;

  void sweep(int vectors, Val depth, Val has_earlier_sums, MultiplyAdd multiply_add);
  void add_patch(Val row, Val column, int vectors, Val depth, Val has_earlier_sums,
                 MultiplyAdd multiply_add);

  const ir::Target& target_;
  Builder& b_;
  DType dtype_;  // Of the sums.
  int width_;
  int pitch_;
  int sums_;
};

}  // namespace lazyfuse::codegen
