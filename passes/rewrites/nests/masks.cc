#include "passes/rewrites/nests/masks.h"

#include <algorithm>
#include <optional>

#include "ir/plan/nest.h"
#include "passes/rewrites/nests/masked_terms.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Op;

// Random draws, and what follows from a square, do not cover whole tiles.
std::vector<bool> find_scattered(const ir::Graph& graph) {
  std::vector<bool> is_scattered(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    const ir::Value& value = graph[id];
    const bool inherits =
        !ir::leads_kernel(value.op) &&
        std::ranges::any_of(value.operands, [&](Id other) { return is_scattered[other]; });
    is_scattered[id] = inherits || value.op == Op::random_bits || value.op == Op::tile_product ||
                       value.op == Op::nest;
  }
  return is_scattered;
}

std::optional<Mask> mask_of(const ir::Graph& graph, Id id, const std::vector<bool>& is_nested,
                            const std::vector<bool>& is_scattered) {
  const ir::Value& value = graph[id];
  const ir::Ids& x = value.operands;
  std::optional<Mask> mask;
  if (value.op == Op::select && is_nested[x[1]] != is_nested[x[2]]) {
    mask = {x[0], is_nested[x[2]]};
  } else if (value.op == Op::add && ir::is_float(value.dtype) && is_nested[id]) {
    mask = {.id = x[is_nested[x[0]] ? 1 : 0], .sum = id};
  }
  return mask && !is_scattered[mask->id] && graph[mask->id].numel() > 1 ? mask : std::nullopt;
}

std::vector<Mask> masks_in(const ir::Graph& graph, Id terms, const std::vector<bool>& is_nested,
                           const std::vector<bool>& is_scattered) {
  std::vector<Mask> masks;
  absl::flat_hash_set<Id> seen;
  for (std::vector<Id> work{terms}; !work.empty();) {
    const Id id = work.back();
    work.pop_back();
    if (!is_nested[id] || !seen.insert(id).second) continue;
    const ir::Ids& operands = graph[id].operands;
    work.insert(work.end(), operands.begin(), operands.end());
    const std::optional<Mask> mask = mask_of(graph, id, is_nested, is_scattered);
    if (mask && std::ranges::count(masks, *mask) == 0) masks.push_back(*mask);
  }
  return masks;
}

}  // namespace

void skip_masked_tiles(ir::Plan& plan, const ir::Target& target) {
  if (!contains(plan.graph, Op::nest)) return;
  const ir::Graph& old = plan.graph;
  const std::vector<bool> is_nested = ir::find_nested(old);
  const std::vector<bool> is_scattered = find_scattered(old);
  std::vector<Id> names;
  rewrite(plan, [&](GraphBuilder& graph, Id id, ir::Value value) {
    if (value.op == Op::nest) {
      Id& needed = value.operands.back();
      for (const Mask mask : masks_in(old, old[id].operands[0], is_nested, is_scattered)) {
        const Id tiles = MaskedTerms(graph, old, id, mask, is_nested, names).needed_tiles();
        if (tiles != ir::kNone) needed = graph.infer(Op::bit_and, value, {needed, tiles});
      }
    }
    Id name = graph.add(value);
    const std::optional<Mask> mask = mask_of(old, id, is_nested, is_scattered);
    if (mask && target.is_gpu()) {
      const Id square = *std::ranges::find_if(old[id].operands, [&](Id x) { return is_nested[x]; });
      MaskTiles tiles(graph, old, *mask, names);
      if (tiles.varies_both_ways()) name = tiles.gated(name, names[square]);
    }
    return names.emplace_back(name);
  });
}

}  // namespace lazyfuse::passes
