// How TMA brings the slabs of a factor to shared memory, where it has regular steps in a buffer.
#pragma once

#include <optional>

#include "codegen/shapes/matmul/tile.h"

namespace lazyfuse::codegen {

class PanelLoader {
 public:
  // Nothing if a tensor map cannot describe the factor.
  static std::optional<ir::Matrices> source_of(const Job& job, const Factor& factor);

  // The array holds so many slabs, each of which is as deep as `depth`.
  PanelLoader(const Factor& factor, const ir::Matrices& source, int array, int depth, int slabs);

  void request(Val start, Val slab) const;
  void wait(Val slab) const;

 private:
  Val signal(Val slab) const { return cast(slab, int32) + first_signal_; }

  const Factor& factor_;
  Builder& b_;
  int array_;
  int lines_;
  int panels_;  // In a slab.
  int first_signal_;
  int map_ = 0;
  std::vector<Val> digits_;  // Of the block's matrix.
  Val turns_;                // A variable, with a bit for each slab.
};

}  // namespace lazyfuse::codegen
