#include "passes/rewrites/split_lines.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "ir/plan/sorting.h"
#include "passes/rewrites/formula.h"

namespace lazyfuse::passes {
namespace {

using ir::ceil_div;
using ir::Id;
using ir::Op;
using ir::Value;

// ---- Scans

// The length of a scan's tiles, which is the line's if it stays whole. Thread counts play no part,
// since the answer decides the order of accumulation.
int64_t scan_tile(const ir::Lines& lines, const ir::Target& target) {
  constexpr int64_t kTileElements = 16384;
  constexpr int64_t kMostTotals = 65536;  // One block may have to scan them all.
  if (target.is_gpu() && lines.inner == 1) return lines.length;  // Its blocks look back instead.
  const int64_t enough_blocks = target.is_gpu() ? 2 * target.multiprocessors : 16;
  const int64_t strip = std::min<int64_t>(lines.inner, 128);  // Lines that go side by side.
  const int64_t blocks = lines.outer * ceil_div(lines.inner, strip);
  const int64_t elements = lines.length * strip;
  if (blocks >= enough_blocks || elements <= 4 * kTileElements) return lines.length;
  const int64_t tiles = std::min(elements / kTileElements, kMostTotals / strip);
  return static_cast<int64_t>(std::bit_floor<uint64_t>(lines.length / tiles));
}

// The totals of the tiles, a scan of those, and a scan of each tile that starts from its carry.
// Nothing needs the last tile's total, and all others are whole.
Id split_scan(GraphBuilder& graph, const Value& value, const ir::Target& target) {
  const auto& scan = value.as<ir::Scan>();
  const ir::Lines lines(value.shape, scan.dim);
  const auto [outer, length, inner] = lines;
  const int64_t tile = scan_tile(lines, target);
  if (tile >= length) return graph.add(value);

  const int64_t carries = ceil_div(length, tile) - 1;
  const int64_t covered = carries * tile;
  const Id x = graph.add(Op::reshape, value, lines.shape(), value.operands);
  const Id most = graph.add(Op::slice, value, {outer, covered, inner}, {x},
                            ir::Slicing{{0, scan.reversed ? length - covered : 0, 0}, {1, 1, 1}});
  const Id tiles = graph.add(Op::reshape, value, {outer, carries, tile, inner}, {most});
  const Id totals = graph.infer(Op::reduce, value, {tiles}, ir::Reduce{scan.combine, ir::only(2)});
  const Id carry =
      graph.infer(Op::scan, value, {totals}, ir::Scan{scan.combine, 1, scan.reversed, carries});
  return graph.infer(Op::scan, value, {value.operands[0], carry},
                     ir::Scan{scan.combine, scan.dim, scan.reversed, tile});
}

// ---- Sorts

// The runs of a stage that knows nothing of the keys' order.
ir::Runs runs_on_chip(const ir::Runs& whole, const ir::Target& target) {
  const int64_t most = ir::most_sort_slots(target);
  if (ir::sort_slots(whole) <= most) return whole;
  // These leave room for several blocks on a multiprocessor.
  for (const int64_t length : {16384, 8192}) {
    const ir::Runs runs{whole.dim, length, std::min(whole.kept, length)};
    if (length < whole.length && ir::sort_slots(runs) <= 2048) return runs;
  }
  const int64_t length = std::min<int64_t>(most, 4096);
  return {whole.dim, length, std::min(whole.kept, length)};
}

// Each stage puts runs of the keys in order, and their first positions follow them. While a stage
// drops most keys, the next starts afresh with what is left; after that, pairs of runs merge.
Id split_sort(GraphBuilder& graph, const Value& value, const ir::Target& target) {
  const auto& whole = value.as<ir::Runs>();
  const int dim = whole.dim;
  ir::Runs runs = runs_on_chip(whole, target);
  if (runs.length == whole.length) return graph.add(value);

  Id keys = value.operands[0];
  Value like_positions = value;
  if (whole.length <= std::numeric_limits<int32_t>::max()) like_positions.dtype = int32;
  Id positions = ir::kNone;
  for (Op op = Op::argsort;;) {
    const Shape from = graph[keys].shape;
    const Shape shape = runs.result_shape(from);
    const Id order = graph.infer(op, value, {keys}, runs);
    if (positions == ir::kNone) {
      positions = Formula(graph, value).positions_along(from, dim, like_positions.dtype);
      positions = graph.add(Op::expand, like_positions, from, {positions});
    }
    positions = graph.infer(Op::gather, like_positions, {positions, order}, ir::Along{dim});
    if (runs.length >= from[dim]) return graph.add(Op::cast, value, shape, {positions});
    keys = graph.infer(Op::gather, graph[keys], {keys, order}, ir::Along{dim});

    if (op == Op::argsort && 4 * runs.kept <= runs.length) {
      runs = runs_on_chip({dim, shape[dim], whole.kept}, target);
    } else {
      op = Op::merge;
      runs = {dim, 2 * runs.kept, std::min(whole.kept, 2 * runs.kept)};
    }
  }
}

}  // namespace

void split_lines(ir::Plan& plan, const ir::Target& target) {
  if (!contains(plan.graph, Op::scan) && !contains(plan.graph, Op::argsort)) return;
  rewrite(plan, [&](GraphBuilder& graph, Id /*id*/, const Value& value) {
    if (value.op == Op::scan) return split_scan(graph, value, target);
    if (value.op == Op::argsort) return split_sort(graph, value, target);
    return graph.add(value);
  });
}

bool is_sort_stage(const ir::Graph& graph, Id id) {
  if (graph[id].op != Op::gather) return false;
  const Value& order = graph[graph[id].operands[1]];
  if (order.op == Op::distribute) return true;
  if (order.op != Op::argsort && order.op != Op::merge) return false;
  const auto& runs = order.as<ir::Runs>();
  return runs.length < graph[order.operands[0]].shape[runs.dim];
}

}  // namespace lazyfuse::passes
