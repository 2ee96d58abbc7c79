#include "codegen/shapes/nest/nest.h"

#include <bit>

namespace lazyfuse::codegen {

std::vector<ir::Id> tile_products(const Job& job) {
  std::vector<ir::Id> ids = job.group.values;
  std::erase_if(ids, [&](ir::Id id) { return job.graph()[id].op != ir::Op::tile_product; });
  return ids;
}

Val is_needed(const Job& job, const Tile& tile, Val position) {
  constexpr int kShift = std::countr_zero<unsigned>(ir::kNestTile);
  Writer& writer = *tile.left.writer;
  const ir::Id needed = job.graph()[job.group.leader].operands.back();
  const Shape& tiles = job.graph()[needed].shape;
  const ir::Place place{tile.left.matrix, neighbours(writer, tile.left.first >> kShift, tiles[1]),
                        neighbours(writer, position >> kShift, tiles[2])};
  return writer.elements.at(needed, place);
}

}  // namespace lazyfuse::codegen
