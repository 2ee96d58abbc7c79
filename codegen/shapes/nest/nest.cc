#include "codegen/shapes/nest/nest.h"

#include <bit>

namespace lazyfuse::codegen {
namespace {

std::vector<ir::Id> values_with(const Job& job, ir::Op op) {
  std::vector<ir::Id> ids = job.group.values;
  std::erase_if(ids, [&](ir::Id id) { return job.graph()[id].op != op; });
  return ids;
}

}  // namespace

std::vector<ir::Id> nests_of(const Job& job) { return values_with(job, ir::Op::nest); }

std::vector<ir::Id> tile_products(const Job& job) { return values_with(job, ir::Op::tile_product); }

Val is_needed(const Job& job, Writer& writer, const ir::Index& matrix, Val row, Val column) {
  constexpr int kShift = std::countr_zero<unsigned>(ir::kNestTile);
  const ir::Graph& graph = job.graph();
  const Shape& tiles = graph[graph[job.group.leader].operands.back()].shape;
  const ir::Place place{matrix, neighbours(writer, row >> kShift, tiles[1]),
                        neighbours(writer, column >> kShift, tiles[2])};
  Val by_any = writer.builder.constant(bool_, 0);
  for (const ir::Id nest : nests_of(job)) {
    by_any = by_any | writer.elements.at(graph[nest].operands.back(), place);
  }
  return by_any;
}

}  // namespace lazyfuse::codegen
