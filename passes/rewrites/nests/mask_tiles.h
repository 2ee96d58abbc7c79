// Writes formulas for which of a square's tiles a mask covers, and which it leaves alone.
#pragma once

#include <vector>

#include "passes/rewrites/formula.h"

namespace lazyfuse::passes {

// A condition that selects something in the place of a square's elements, or floats that are added
// to those, and cover them where they are -infinity.
struct Mask {
  ir::Id id;
  bool covers = true;      // The value that a condition has where it does.
  ir::Id sum = ir::kNone;  // Of the floats and the square.

  bool operator==(const Mask&) const = default;
};

// The mask is of the old graph, and `names` has the new one's value for each of that.
class MaskTiles : Formula {
 public:
  MaskTiles(GraphBuilder& graph, const ir::Graph& old, Mask mask, const std::vector<ir::Id>& names);

  // A bool_ for each tile, with an extent of 1 along the dims where the mask repeats.
  ir::Id covered();

  // The masked value, computed only in the tiles where it may differ from `square`.
  ir::Id gated(ir::Id masked, ir::Id square);

  bool varies_both_ways() const { return shape_[1] > 1 && shape_[2] > 1; }

 private:
  ir::Id counts();
  ir::Id count_in_tiles(ir::Id mask, const Shape& shape);
  ir::Id marks(ir::Id mask);

  Mask mask_;
  ir::Id given_;  // The mask in the new graph.
  Shape shape_;   // Of the mask without its repeats.
};

}  // namespace lazyfuse::passes
