#include "passes/rewrites/selection.h"

#include "passes/cost_model.h"
#include "passes/rewrites/formula.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Op;
using ir::Value;

// An entry is a key with its position in the low bits, so no two tie.
Id positions_of_minima(GraphBuilder& graph, const Value& argsort) {
  constexpr int kPositionBits = 16;
  const auto [dim, length, kept] = argsort.as<ir::Runs>();
  const Value keys = graph[argsort.operands[0]];
  const DType word = element_size(keys.dtype) < 4 ? uint32 : uint64;
  Formula f(graph, argsort);
  const auto repeated = [&](Id id) { return f.add(Op::expand, word, keys.shape, {id}); };

  const Id positions = f.cast(f.positions_along(keys.shape, dim, int32), word);
  const Id high = f.apply(Op::shift_left, f.cast(argsort.operands[0], word), kPositionBits);
  const Id entries = f.infer(Op::bit_or, {high, repeated(positions)});
  const auto least_of = [&](Id terms) {
    return f.infer(Op::reduce, {terms}, ir::Reduce{Op::min, ir::only(dim)});
  };

  ir::Ids found{least_of(entries)};
  while (std::ssize(found) < kept) {
    // Entries that were taken already wrap around, and come out largest.
    const Id floor = f.apply(Op::add, found.back(), 1);
    found.push_back(
        f.infer(Op::add, {floor, least_of(f.infer(Op::sub, {entries, repeated(floor)}))}));
  }
  for (Id& entry : found) {
    entry = f.cast(f.apply(Op::bit_and, entry, (1 << kPositionBits) - 1), argsort.dtype);
  }
  return kept == 1 ? found[0] : f.infer(Op::concat, found, ir::Along{dim});
}

}  // namespace

void select_by_minima(ir::Plan& plan, const ir::Target& target) {
  if (!contains(plan.graph, Op::argsort)) return;
  rewrite(plan, [&](GraphBuilder& graph, Id /*id*/, const Value& value) {
    if (value.op != Op::argsort) return graph.add(value);
    const Value keys = graph[value.operands[0]];
    const auto& runs = value.as<ir::Runs>();
    const bool fits = keys.dtype != uint64 && runs.length == keys.shape[runs.dim];
    return fits && minima_pay(keys, runs, target) ? positions_of_minima(graph, value)
                                                  : graph.add(value);
  });
}

}  // namespace lazyfuse::passes
