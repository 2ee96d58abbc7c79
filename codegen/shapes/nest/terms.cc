#include "codegen/shapes/nest/terms.h"

#include <algorithm>
#include <numeric>

#include "codegen/shapes/nest/nest.h"

namespace lazyfuse::codegen {

using ir::Id;
using ir::kNestTile;
using ir::Place;

Terms::Terms(const Job& job, const Tile& tile, const Broadcasts& broadcasts, Val row, Val column,
             int lanes)
    : job_(job),
      terms_(tile.left),
      writer_(*terms_.writer),
      broadcasts_(broadcasts),
      column_(column),
      lanes_(static_cast<int>(std::gcd(terms_.inner, std::min(lanes, 2)))) {
  const Val last_row = writer_.builder.size(terms_.extent - 1);
  for (int half = 0; half < 2; ++half) {
    const Val own = min(terms_.first + row + half * kEight, last_row);
    rows_[half] = neighbours(writer_, own, terms_.extent);
    broadcasts.keep_row(rows_[half]);
  }
  for (const Id id : job.group.values) {
    const ir::Value& value = job.graph()[id];
    if (value.op == ir::Op::tile_product) gates_before_[id] = 0;
    if (!ir::is_elementwise(value.op)) continue;
    for (const Id operand : value.operands) {
      if (!gates_before_.contains(operand)) continue;
      const size_t before = gates_before_[operand];
      gates_before_[id] = std::max(gates_before_[id], before);
    }
    if (gates_before_.contains(id) && is_gate(id)) {
      gates_.push_back(id);
      gates_before_[id] = gates_.size();
    }
  }
}

// The condition takes the same reads and indices at any place of a tile as at its corner.
bool Terms::is_gate(Id id) const {
  const ir::Graph& graph = job_.graph();
  const ir::Value& value = graph[id];
  if (value.op != ir::Op::select || gates_before_.contains(value.operands[0])) return false;
  ir::IndexAlgebra algebra;
  Place corner = algebra.any_place(value.shape);
  Place inside = corner;
  for (const int dim : {1, 2}) {
    const int64_t tiles = ir::ceil_div(value.shape[dim], kNestTile);
    corner[dim] = algebra.variable({0, tiles - 1}) * kNestTile;
    inside[dim] = corner[dim] + algebra.variable({0, kNestTile - 1});
  }
  const auto trace = [&](const Place& place) {
    ir::Footprint footprint(algebra, graph);
    footprint.trace(value.operands[0], source_of(algebra, graph, id, 0, place).place,
                    [&](Id other) { return job_.reads(other); });
    return std::pair(footprint.reads(), footprint.other_indices());
  };
  return trace(corner) == trace(inside);
}

std::vector<Val> Terms::conditions(Val start) const {
  const Place corner{terms_.matrix, neighbours(writer_, terms_.first, terms_.extent),
                     neighbours(writer_, start, terms_.inner)};
  std::vector<Val> values;
  values.reserve(gates_.size());
  for (const Id gate : gates_) values.push_back(operand_at(gate, 0, corner));
  return values;
}

// Each nest's terms come as soon as its gates allow, so that few wide values outlive a branch.
std::vector<Band> Terms::compute(const std::vector<Band>& squares,
                                 const std::vector<Val>& conditions, Val start, Val spot) const {
  const ir::Graph& graph = job_.graph();
  Builder& b = writer_.builder;
  const std::vector<Run> runs = runs_of(squares[0].size(), start, spot);
  const std::vector<Id> products = squares_of(job_);
  for (size_t k = 0; k < products.size(); ++k) {
    for (const Run& run : runs) {
      const Val sums = extract(squares[k][run.vector], run.first_lane, lanes_);
      writer_.elements.provide_value(products[k], run.place, sums);
    }
  }

  const std::vector<Id> nests = nests_of(job_);
  std::vector<std::vector<Val>> terms(nests.size());
  for (size_t passed = 0; passed <= gates_.size(); ++passed) {
    const Id gate = passed < gates_.size() ? gates_[passed] : ir::kNone;
    std::vector<Val> selected;
    each_run(runs, [&](size_t n) {
      for (size_t k = 0; k < nests.size(); ++k) {
        const ir::Value& nest = graph[nests[k]];
        if (gates_before_.at(nest.operands[0]) != passed) continue;
        const Val values = at(nest.operands[0], runs[n].place);
        const Val neutral = b.neutral(nest.combine(), values.type.dtype);
        terms[k].push_back(runs[n].is_inside ? select(*runs[n].is_inside, values, neutral)
                                             : values);
      }
      if (gate == ir::kNone) return;
      selected.push_back(b.variable(splat(operand_at(gate, 2, runs[n].place), lanes_)));
    });
    if (gate == ir::kNone) break;
    b.when(conditions[passed], [&] {
      each_run(runs, [&](size_t n) {
        b.assign(selected[n], splat(operand_at(gate, 1, runs[n].place), lanes_));
      });
    });
    for (size_t n = 0; n < runs.size(); ++n) {
      writer_.elements.provide_value(gate, runs[n].place, b.read(selected[n]));
    }
  }

  std::vector<Band> bands;
  bands.reserve(terms.size());
  for (const std::vector<Val>& values : terms) bands.push_back(to_band(runs, values));
  return bands;
}

// Those of the two rows take turns.
std::vector<Terms::Run> Terms::runs_of(size_t vectors, Val start, Val spot) const {
  const Val last_column = terms_.inner_end - lanes_;
  const bool is_ragged = terms_.inner % kNestTile != 0;
  const Val own_spot = cast(spot + column_, int64);
  std::vector<Run> runs;
  for (int n = 0; std::cmp_less(n, vectors); ++n) {
    for (int across = 0; across < 2; across += lanes_) {
      const Val wanted = start + column_ + (n * kEight + across);
      const ir::Index columns =
          neighbours(writer_, is_ragged ? min(wanted, last_column) : wanted, terms_.inner, lanes_);
      const auto is_inside = is_ragged ? std::optional(wanted <= last_column) : std::nullopt;
      for (int half = 0; half < 2; ++half) {
        runs.push_back({{terms_.matrix, rows_[half], columns},
                        own_spot + (n * kEight + across),
                        is_inside,
                        n,
                        2 * half + across});
      }
    }
  }
  return runs;
}

// The columns' values are loaded anew each time, so that they take no registers in between.
void Terms::each_run(const std::vector<Run>& runs, absl::FunctionRef<void(size_t)> body) const {
  for (size_t n = 0; n < runs.size(); ++n) {
    if (n % 2 == 0) broadcasts_.provide(runs[n].spot, runs[n].place[2], lanes_);
    body(n);
  }
}

Val Terms::at(Id id, const Place& place) const {
  return splat(writer_.elements.at(id, place), lanes_);
}

Val Terms::operand_at(Id id, int operand, const Place& place) const {
  const Place source = source_of(writer_.algebra, job_.graph(), id, operand, place).place;
  return writer_.elements.at(job_.graph()[id].operands[operand], source);
}

Band Terms::to_band(const std::vector<Run>& runs, const std::vector<Val>& values) const {
  std::vector<std::vector<Val>> fours(runs.back().vector + 1, std::vector<Val>(4));
  for (size_t n = 0; n < runs.size(); ++n) {
    for (int lane = 0; lane < lanes_; ++lane) {
      fours[runs[n].vector][runs[n].first_lane + lane] = extract(values[n], lane);
    }
  }
  Band band;
  for (const std::vector<Val>& four : fours) band.push_back(writer_.builder.pack(four));
  return band;
}

}  // namespace lazyfuse::codegen
