#include "codegen/shapes/nest/nest.h"

#include <bit>

namespace lazyfuse::codegen {

std::vector<ir::Id> tile_products(const Job& job) {
  std::vector<ir::Id> ids = job.group.values;
  std::erase_if(ids, [&](ir::Id id) { return job.graph()[id].op != ir::Op::tile_product; });
  return ids;
}

Val is_needed(const Job& job, Writer& writer, const ir::Index& matrix, Val row, Val column) {
  constexpr int kShift = std::countr_zero<unsigned>(ir::kNestTile);
  const ir::Id needed = job.graph()[job.group.leader].operands.back();
  const Shape& tiles = job.graph()[needed].shape;
  const ir::Place place{matrix, neighbours(writer, row >> kShift, tiles[1]),
                        neighbours(writer, column >> kShift, tiles[2])};
  return writer.elements.at(needed, place);
}

}  // namespace lazyfuse::codegen
