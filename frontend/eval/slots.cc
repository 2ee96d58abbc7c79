#include "frontend/eval/slots.h"

#include <algorithm>
#include <span>

#include "ir/check.h"
#include "passes/memory/in_place.h"
#include "passes/memory/memory.h"

namespace lazyfuse::frontend {

using ir::Op;
using Kind = ir::Argument::Kind;
using passes::Lifetime;

Slots assign_slots(const ir::Graph& graph, const ir::Plan& plan, const codegen::Launches& lowered) {
  // Values that take over each other's buffer share a lifetime. The inputs' come first.
  const auto inputs =
      static_cast<int>(std::ranges::count(graph.values, Op::input, &ir::Value::op) +
                       std::ranges::count(graph.values, Op::store_into, &ir::Value::op));
  std::vector<Lifetime> lifetimes(inputs);
  std::vector<int> lifetime_of(plan.graph.size(), ir::kNone);
  for (ir::Id id = 0; id < plan.graph.size(); ++id) {
    const ir::Value& value = plan.graph[id];
    if (value.op == Op::input) lifetime_of[id] = value.as<ir::Numbered>().number;
    if (value.op == Op::store_into) lifetime_of[id] = inputs - 1;
  }

  std::vector<int> scratch;
  for (int step = 0; step < std::ssize(lowered.launches); ++step) {
    const auto begin = [&](int64_t bytes) {
      lifetimes.push_back({bytes, step, step});
      return static_cast<int>(lifetimes.size()) - 1;
    };
    const auto use = [&](ir::Id id) {
      ir::check(lifetime_of[id] != ir::kNone, "a launch names a value that is not in memory");
      lifetimes[lifetime_of[id]].last = step;
      return lifetime_of[id];
    };
    for (const int group : lowered.groups[step]) {
      for (const ir::Root& root : plan.groups[group].roots) {
        if (!root.stored || plan.graph[root.id].op == Op::store_into) continue;
        const int old = root.reuses == ir::kNone ? ir::kNone : use(root.reuses);
        const bool is_new = old == ir::kNone || root.copies;
        lifetime_of[root.id] = is_new ? begin(plan.graph[root.id].bytes()) : old;
      }
    }
    for (const auto [kind, value] : lowered.launches[step].arguments) {
      if (kind == Kind::buffer) use(static_cast<ir::Id>(value));
      if (kind == Kind::scratch || kind == Kind::zeros) {
        scratch.push_back(begin(static_cast<int64_t>(value)));
      }
    }
  }
  for (const ir::Id id : passes::results_of(graph, plan)) {
    if (lifetime_of[id] != ir::kNone) lifetimes[lifetime_of[id]].last = Lifetime::kResult;
  }

  passes::MemoryPlan memory = passes::plan_memory(std::span(lifetimes).subspan(inputs));
  const auto slot = [&](int lifetime) {
    return lifetime < inputs ? lifetime : inputs + memory.block_of[lifetime - inputs];
  };
  std::ranges::transform(scratch, scratch.begin(), slot);
  std::ranges::transform(lifetime_of, lifetime_of.begin(), slot);
  return {inputs, std::move(memory.block_bytes), std::move(lifetime_of), std::move(scratch)};
}

}  // namespace lazyfuse::frontend
