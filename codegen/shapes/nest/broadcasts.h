// Most of what a nest's maps read is the same along its rows or its columns. A GPU keeps such
// values close, so that no step of the sweep waits for global memory.
#pragma once

#include <vector>

#include "codegen/shapes/matmul/tile.h"

namespace lazyfuse::codegen {

class Broadcasts {
 public:
  // Shared memory holds the values of so many steps of columns.
  Broadcasts(const Job& job, const Tile& tile, int step, int slabs);

  void keep_row(const ir::Index& row) const;  // In registers.

  // As for Fragments.
  void fetch(Val start);
  void stash(Val slab) const;
  // Gives the maps their values for neighbouring columns, which lie at `spot` of all the slabs.
  void provide(Val spot, const ir::Index& columns, int lanes) const;

 private:
  // From a nest's terms to a value, by the positions of operands.
  struct Path {
    ir::Id terms;
    std::vector<int> operands{};
  };

  struct Column {
    Path path;
    int array;
    Val fetched{};
  };

  std::vector<Path> paths_to_values_along(int dim) const;
  std::pair<ir::Id, ir::Place> follow(const Path& path, ir::Place place) const;

  const Job& job_;
  const Factor& terms_;
  Writer& writer_;
  int step_;
  std::vector<Column> columns_;
};

}  // namespace lazyfuse::codegen
