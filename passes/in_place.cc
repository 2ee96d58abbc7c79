#include "passes/in_place.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "ir/indexing.h"
#include "passes/rewrite.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Op;

// A scatter takes a launch of its own and stores scalars, whereas a copy fuses.
bool pays_in_place(const ir::Value& whole, const ir::Value& slice) {
  constexpr int64_t kFewestBytes = 16 << 10;
  return whole.bytes() >= kFewestBytes && slice.numel() <= whole.numel() / 2;
}

// Whether a scatter's positions or values read its base.
bool reads_base(const ir::Graph& graph, const ir::Group& group, Id base) {
  const ir::Ids& operands = graph[group.leader].operands;
  std::vector<Id> stack(operands.begin() + 1, operands.end());
  absl::flat_hash_set<Id> seen;
  while (!stack.empty()) {
    const Id id = stack.back();
    stack.pop_back();
    if (!seen.insert(id).second || std::ranges::binary_search(group.reads, id)) continue;
    stack.insert(stack.end(), graph[id].operands.begin(), graph[id].operands.end());
  }
  return seen.contains(base);
}

}  // namespace

Id base_of(const ir::Graph& graph, Id update) {
  Id id = graph[update].operands[0];
  while (graph[id].op == Op::reshape) id = graph[id].operands[0];
  return id;
}

void assign_in_place(ir::Plan& plan) {
  const ir::Graph& old = plan.graph;
  if (std::ranges::none_of(old.values, &ir::Value::dead)) return;
  std::vector<bool> has_free_buffer(old.size());
  rewrite(plan, [&](GraphBuilder& graph, Id id, const ir::Value& value) {
    has_free_buffer[id] = value.dead || value.op == Op::scatter;
    if (value.op != Op::assign_slice || !has_free_buffer[base_of(old, id)]) return graph.add(value);
    const ir::Value fresh = graph[value.operands[1]];
    if (!pays_in_place(value, fresh)) return graph.add(value);
    has_free_buffer[id] = true;

    const auto line = [&](Id each) {
      return graph.add(Op::reshape, graph[each], {1, graph[each].numel(), 1}, {each});
    };
    ir::Value like = value;
    like.dtype = ir::expr::position_dtype(value.numel());
    const Id all = graph.add(Op::iota, like, value.shape, {});
    const Id targets = graph.add(Op::slice, like, fresh.shape, {all}, value.attributes);
    const Id result = graph.add(Op::scatter, value, {1, value.numel(), 1},
                                {line(value.operands[0]), line(targets), line(value.operands[1])},
                                {static_cast<int>(Op::identity)});
    return graph.add(Op::reshape, value, value.shape, {result});
  });
}

void reuse_bases(ir::Plan& plan) {
  const ir::Graph& graph = plan.graph;
  std::vector<bool> needed_later(graph.size());
  for (const Id output : graph.outputs) needed_later[output] = true;
  for (ir::Group& group : plan.groups | std::views::reverse) {
    if (group.leader != ir::kNone && graph[group.leader].op == Op::scatter) {
      ir::Root& root = group.roots.front();
      root.reuses = base_of(graph, root.id);
      const ir::Value& base = graph[root.reuses];
      root.copies = (base.op == Op::input && !base.dead) || needed_later[root.reuses] ||
                    reads_base(graph, group, root.reuses);
      if (!root.copies) std::ranges::replace(plan.renamed, root.reuses, ir::kNone);
    }
    for (const Id id : group.reads) needed_later[id] = true;
  }
}

}  // namespace lazyfuse::passes
