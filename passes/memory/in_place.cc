#include "passes/memory/in_place.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <utility>

#include "ir/graph/infer_type.h"
#include "passes/rewrite.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Op;

// A fused chain of assignments tests every element against each slice.
constexpr int kLongestFusedChain = 16;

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

// Whether each value's only reader is an assignment to it, and so on up to an output.
std::vector<bool> find_only_assigned(const ir::Graph& graph) {
  std::vector<int> uses(graph.size());
  std::vector<bool> only_assigned(graph.size());
  for (const Id output : graph.outputs) only_assigned[output] = true;
  for (const ir::Value& value : graph.values) {
    for (const Id operand : value.operands) ++uses[operand];
  }
  for (Id id = graph.size() - 1; id >= 0; --id) {
    const ir::Value& value = graph[id];
    const bool passes_on =
        value.op == Op::assign_slice || value.op == Op::scatter || value.op == Op::reshape;
    if (passes_on && only_assigned[id] && uses[value.operands[0]] == 1) {
      only_assigned[value.operands[0]] = true;
    }
  }
  return only_assigned;
}

// For each value, the group after which it is dead; or kNone if there is no single one.
std::vector<int> find_last_readers(const ir::Plan& plan) {
  std::vector<int> last_reader(plan.graph.size(), ir::kNone);
  std::vector<int> last_combo(plan.graph.size(), ir::kNone);
  int combo = 0;
  for (int position = 0; position < std::ssize(plan.groups); ++position) {
    if (!plan.groups[position].beside_previous) combo = position;
    for (const Id id : plan.groups[position].reads) {
      if (plan.graph[id].op == Op::input && !plan.graph[id].dead) continue;
      last_reader[id] = std::exchange(last_combo[id], combo) == combo ? ir::kNone : position;
    }
  }
  for (const Id output : plan.graph.outputs) last_reader[output] = ir::kNone;
  return last_reader;
}

}  // namespace

// A scatter takes a launch of its own and stores scalars, whereas a copy fuses.
bool pays_in_place(const ir::Value& whole, const ir::Value& slice) {
  constexpr int64_t kFewestBytes = 16 << 10;
  return whole.bytes() >= kFewestBytes && slice.numel() <= whole.numel() / 2;
}

void assign_in_place(ir::Plan& plan) {
  const ir::Graph& old = plan.graph;
  if (!contains(old, Op::assign_slice)) return;
  const std::vector<bool> only_assigned = find_only_assigned(old);
  std::vector<bool> has_free_buffer(old.size());
  std::vector<int> chain_length(old.size());
  rewrite(plan, [&](GraphBuilder& graph, Id id, const ir::Value& value) {
    has_free_buffer[id] = (value.dead && only_assigned[id]) || value.op == Op::scatter;
    if (value.op != Op::assign_slice) return graph.add(value);
    chain_length[id] = chain_length[base_of(old, id)] + 1;
    const bool is_long = chain_length[id] > kLongestFusedChain;
    if (!has_free_buffer[base_of(old, id)] && !is_long) return graph.add(value);
    const ir::Value fresh = graph[value.operands[1]];
    if (!pays_in_place(value, fresh)) return graph.add(value);
    has_free_buffer[id] = true;

    const auto line = [&](Id each) {
      return graph.add(Op::reshape, graph[each], {1, graph[each].numel(), 1}, {each});
    };
    ir::Value like = value;
    like.dtype = ir::position_dtype(value.numel());
    const Id all = graph.add(Op::iota, like, value.shape, {});
    const Id targets = graph.add(Op::slice, like, fresh.shape, {all}, value.attributes);
    const Id result = graph.infer(Op::scatter, value,
                                  {line(value.operands[0]), line(targets), line(value.operands[1])},
                                  ir::Combining{Op::identity});
    return graph.add(Op::reshape, value, value.shape, {result});
  });
}

bool fits_over(const ir::Graph& graph, const ir::Root& root, Id read) {
  const bool is_dense = graph[root.id].op != Op::store_into && graph[root.id].op != Op::assemble;
  return root.stored && root.level == ir::Level::element && is_dense &&
         graph[root.id].dtype == graph[read].dtype && graph[root.id].numel() == graph[read].numel();
}

std::vector<Id> results_of(const ir::Graph& asked, const ir::Plan& plan) {
  std::vector<Id> results = plan.graph.outputs;
  for (Id id = 0; id < asked.size(); ++id) {
    if (asked[id].held && plan.kept(id) != ir::kNone) results.push_back(plan.kept(id));
  }
  return results;
}

void reuse_buffers(const ir::Graph& asked, ir::Plan& plan) {
  const ir::Graph& graph = plan.graph;
  const std::vector<int> last_reader = find_last_readers(plan);
  plan.overwritten.assign(graph.size(), false);
  std::vector<bool> is_result(graph.size());
  for (const Id id : results_of(asked, plan)) is_result[id] = true;

  for (int position = 0; position < std::ssize(plan.groups); ++position) {
    ir::Group& group = plan.groups[position];
    for (ir::Root& root : group.roots) {
      if (graph[root.id].op == Op::scatter) {
        // Even a held base is given up, since it can be computed again and a copy is costly.
        root.reuses = base_of(graph, root.id);
        root.copies = last_reader[root.reuses] != position || reads_base(graph, group, root.reuses);
      } else {
        const auto free = std::ranges::find_if(group.overwritable, [&](Id id) {
          return last_reader[id] == position && !is_result[id] && !plan.overwritten[id] &&
                 fits_over(graph, root, id);
        });
        if (free != group.overwritable.end()) root.reuses = *free;
      }
      if (root.reuses != ir::kNone && !root.copies) plan.overwritten[root.reuses] = true;
    }
  }
}

}  // namespace lazyfuse::passes
