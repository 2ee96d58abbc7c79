#include "codegen/shapes/nest/broadcasts.h"

#include <absl/container/flat_hash_set.h>

#include "codegen/shapes/nest/nest.h"
#include "ir/plan/nest.h"

namespace lazyfuse::codegen {

using ir::Id;
using ir::Op;
using ir::Place;

Broadcasts::Broadcasts(const Job& job, const Tile& tile, int step, int slabs)
    : job_(job), terms_(tile.left), writer_(*terms_.writer), step_(step) {
  for (const Path& path : paths_to_values_along(2)) {
    if (columns_.size() == ir::kMostNestColumns) break;
    const DType dtype = job.graph()[follow(path, {0, 0, 0}).first].dtype;
    columns_.push_back({path, writer_.builder.shared_array(dtype, int64_t{slabs} * step)});
  }
}

// Follows three places down: any one, another along the dim, and another across it.
std::vector<Broadcasts::Path> Broadcasts::paths_to_values_along(int dim) const {
  const ir::Graph& graph = job_.graph();
  const Shape& shape = graph[terms_.id].shape;
  ir::IndexAlgebra algebra;
  const Place any = algebra.any_place(shape);
  std::array start{any, any, any};
  start[1][dim] = algebra.variable({0, shape[dim] - 1});
  start[2][3 - dim] = algebra.variable({0, shape[3 - dim] - 1});

  std::vector<Path> found;
  Path path{};
  absl::flat_hash_set<std::pair<Id, Place>> seen;
  const auto visit = [&](const auto& self, Id id, const std::array<Place, 3>& places) -> void {
    if (places[0] == places[1] || !seen.emplace(id, places[0]).second) return;
    if (places[0] == places[2]) return found.push_back(path);
    const ir::Value& value = graph[id];
    const bool is_view = value.op == Op::reshape || value.op == Op::permute ||
                         value.op == Op::expand || value.op == Op::slice;
    if (job_.reads(id) || !(is_view || ir::is_elementwise(value.op))) return;
    for (int operand = 0; operand < std::ssize(value.operands); ++operand) {
      std::array below = places;
      for (Place& place : below) place = source_of(algebra, graph, id, operand, place).place;
      path.operands.push_back(operand);
      self(self, value.operands[operand], below);
      path.operands.pop_back();
    }
  };
  for (const Id nest : nests_of(job_)) {
    path.terms = graph[nest].operands[0];
    visit(visit, path.terms, start);
  }
  return found;
}

std::pair<Id, Place> Broadcasts::follow(const Path& path, Place place) const {
  Id id = path.terms;
  for (const int operand : path.operands) {
    place = source_of(writer_.algebra, job_.graph(), id, operand, place).place;
    id = job_.graph()[id].operands[operand];
  }
  return {id, place};
}

void Broadcasts::keep_row(const ir::Index& row) const {
  for (const Path& path : paths_to_values_along(1)) {
    const auto [id, place] = follow(path, {terms_.matrix, row, 0});
    writer_.elements.at(id, place);
  }
}

void Broadcasts::fetch(Val start) {
  const Val wanted = start + (writer_.builder.thread() & (step_ - 1));
  const ir::Index at = neighbours(writer_, min(wanted, terms_.inner_end - 1), terms_.inner);
  for (Column& column : columns_) {
    const auto [id, place] = follow(column.path, {terms_.matrix, 0, at});
    column.fetched = writer_.elements.at(id, place);
  }
}

void Broadcasts::stash(Val slab) const {
  Builder& b = writer_.builder;
  b.when(b.thread() < step_, [&] {
    for (const Column& column : columns_) {
      b.store(column.array, slab * step_ + b.thread(), column.fetched);
    }
  });
}

void Broadcasts::provide(Val spot, const ir::Index& columns, int lanes) const {
  for (const Column& column : columns_) {
    const auto [id, place] = follow(column.path, {terms_.matrix, 0, columns});
    const Val values = writer_.builder.load(column.array, spot, lanes, true);
    if (job_.reads(id)) {
      const Shape& shape = job_.graph()[id].shape;
      writer_.elements.provide_load(id, writer_.algebra.flatten(place, shape), values);
    } else {
      writer_.elements.provide_value(id, place, values);
    }
  }
}

}  // namespace lazyfuse::codegen
