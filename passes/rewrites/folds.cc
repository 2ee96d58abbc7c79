#include "passes/rewrites/folds.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <numeric>

#include "passes/rewrite.h"

namespace lazyfuse::passes {
namespace {

using ir::Border;
using ir::Id;
using ir::Op;
using ir::Padding;
using ir::Value;

constexpr double kMostCopies = 1024;

// How many copies one element has along a dim, at most, if the border replicates.
int64_t copies_along(const Value& fold, int dim) {
  const auto& [border, before, after] = fold.as<Padding>();
  return 1 + std::max<int64_t>(before[dim], 0) + std::max<int64_t>(after[dim], 0);
}

bool has_too_many_copies(const Value& fold) {
  double copies = 1;
  for (int dim = 0; dim < ir::rank(fold.shape); ++dim) {
    copies *= static_cast<double>(copies_along(fold, dim));
  }
  return copies > kMostCopies;
}

// Folds one dim of a replicated border: the inside, plus each side's sum at its end of the dim.
Id fold_by_reducing(GraphBuilder& graph, const Value& fold, int dim) {
  const Id padded = fold.operands[0];
  const auto& widths = fold.as<Padding>();
  const int64_t padded_extent = graph[padded].shape[dim];
  const int64_t extent = fold.shape[dim];
  const Id zero = graph.literal(fold, {}, 0);
  const auto pad = [&](Id id, int64_t before, int64_t after) {
    Padding padding = Padding::none(Border::constant, ir::rank(fold.shape));
    padding.set(dim, before, after);
    return graph.infer(Op::pad, fold, {id, zero}, padding);
  };

  Id sum = pad(padded, -widths.before[dim], -widths.after[dim]);
  for (const bool at_start : {true, false}) {
    const int64_t width =
        std::min(at_start ? widths.before[dim] : widths.after[dim], padded_extent);
    if (width <= 0) continue;
    const int64_t crop = width - padded_extent;
    const Id side = at_start ? pad(padded, 0, crop) : pad(padded, crop, 0);
    const Id total = graph.infer(Op::reduce, fold, {side}, ir::Reduce{Op::add, ir::only(dim)});
    const Id placed = at_start ? pad(total, 0, extent - 1) : pad(total, extent - 1, 0);
    sum = graph.infer(Op::add, fold, {sum, placed});
  }
  return sum;
}

// For each value, one member of its space: the values that elementwise ops tie it to.
std::vector<Id> find_spaces(const ir::Graph& graph) {
  std::vector<Id> space(graph.size());
  std::iota(space.begin(), space.end(), 0);
  const auto find = [&](Id id) {
    while (space[id] != id) id = space[id] = space[space[id]];
    return id;
  };
  for (Id id = 0; id < graph.size(); ++id) {
    if (!ir::is_elementwise(graph[id].op)) continue;
    for (const Id operand : graph[id].operands) {
      if (graph[operand].shape == graph[id].shape) space[find(id)] = find(operand);
    }
  }
  for (Id id = 0; id < graph.size(); ++id) space[id] = find(id);
  return space;
}

}  // namespace

void reduce_wide_borders(ir::Plan& plan) {
  if (!contains(plan.graph, Op::fold_pad)) return;
  rewrite(plan, [](GraphBuilder& graph, Id /*id*/, Value value) {
    while (value.op == Op::fold_pad && value.as<Padding>().border == Border::replicate &&
           has_too_many_copies(value)) {
      const int widest = std::ranges::max(std::views::iota(0, ir::rank(value.shape)), {},
                                          [&](int dim) { return copies_along(value, dim); });
      value.operands[0] = fold_by_reducing(graph, value, widest);
      std::get<Padding>(value.attributes).set(widest, 0, 0);
    }
    return graph.add(value);
  });
}

void sum_beside_folds(ir::Plan& plan) {
  const ir::Graph& old = plan.graph;
  if (!contains(old, Op::fold_pad)) return;
  const std::vector<Id> space = find_spaces(old);
  absl::flat_hash_map<Id, Id> fold_of_space;
  for (Id id = 0; id < old.size(); ++id) {
    if (old[id].op == Op::fold_pad && !has_too_many_copies(old[id])) {
      fold_of_space.try_emplace(space[old[id].operands[0]], id);
    }
  }

  rewrite(plan, [&](GraphBuilder& graph, Id id, Value value) {
    const bool is_total =
        value.op == Op::reduce && value.combine() == Op::add && value.numel() == 1;
    if (is_total && fold_of_space.contains(space[old[id].operands[0]])) {
      // Replication gives every padded element to exactly one unpadded one, a constant's fill too.
      const Value& fold = old[fold_of_space[space[old[id].operands[0]]]];
      Padding padding = fold.as<Padding>();
      padding.border = Border::replicate;
      value.operands[0] = graph.add(Op::fold_pad, value, fold.shape, value.operands, padding);
      value.attributes = ir::Reduce{Op::add, ir::only(ir::rank(value.shape)) - 1};
      if (fold.numel() == 1) return value.operands[0];
    }
    return graph.add(value);
  });
}

}  // namespace lazyfuse::passes
