#include "frontend/inspect/stages.h"

#include <algorithm>
#include <utility>

namespace lazyfuse::inspect {
namespace {

using ir::Id;

void shift(Id& id, Id by) {
  if (id != ir::kNone) id += by;
}

void shift(ir::Group& group, Id by) {
  for (std::vector<Id>* ids : {&group.values, &group.reads, &group.overwritable}) {
    for (Id& id : *ids) shift(id, by);
  }
  for (ir::Root& root : group.roots) {
    shift(root.id, by);
    shift(root.reuses, by);
  }
  shift(group.leader, by);
}

void append_graph(ir::Graph& all, ir::Graph next, int inputs, int scalars) {
  const Id by = all.size();
  for (ir::Value& value : next.values) {
    for (Id& operand : value.operands) shift(operand, by);
    if (auto* numbered = std::get_if<ir::Numbered>(&value.attributes)) {
      numbered->number += value.op == ir::Op::input ? inputs : scalars;
    }
    all.add(std::move(value));
  }
  for (const Id output : next.outputs) all.outputs.push_back(output + by);
}

template <class T>
void append(std::vector<T>& all, const std::vector<T>& next) {
  all.insert(all.end(), next.begin(), next.end());
}

}  // namespace

void append_stage(Explanation& all, Explanation next, const std::string& stage) {
  const Id by = all.plan.graph.size();
  for (ir::Group& group : next.plan.groups) shift(group, by);
  for (KernelFacts& facts : next.kernels) {
    shift(facts.group, by);
    facts.stage = stage;
  }
  for (Boundary& boundary : next.boundaries) {
    shift(boundary.id, by);
    shift(boundary.use, by);
    boundary.writer += static_cast<int>(all.kernels.size());
    boundary.reader += static_cast<int>(all.kernels.size());
  }

  const auto inputs = static_cast<int>(
      std::ranges::count(all.recorded.graph.values, ir::Op::input, &ir::Value::op));
  const auto scalars = static_cast<int>(all.recorded.scalars.size());
  append_graph(all.recorded.graph, std::move(next.recorded.graph), inputs, scalars);
  append_graph(all.plan.graph, std::move(next.plan.graph), inputs, scalars);
  append(all.recorded.scalars, next.recorded.scalars);
  append(all.recorded.sources, next.recorded.sources);
  append(all.plan.groups, next.plan.groups);
  append(all.sources, next.sources);
  append(all.kernels, next.kernels);
  append(all.boundaries, next.boundaries);
  std::ranges::stable_sort(all.boundaries, std::greater(), &Boundary::bytes);
  all.recorded.flushed_inputs = std::max(all.recorded.flushed_inputs, next.recorded.flushed_inputs);
}

}  // namespace lazyfuse::inspect
