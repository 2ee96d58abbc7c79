#include "codegen/shapes/nest/nest.h"

#include <bit>

#include "ir/plan/nest.h"

namespace lazyfuse::codegen {

std::vector<ir::Id> nests_of(const Job& job) {
  std::vector<ir::Id> ids = job.group.values;
  std::erase_if(ids, [&](ir::Id id) { return job.graph()[id].op != ir::Op::nest; });
  return ids;
}

std::vector<ir::Id> squares_of(const Job& job) {
  return ir::squares_of(job.graph(), nests_of(job));
}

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
