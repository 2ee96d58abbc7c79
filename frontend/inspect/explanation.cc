#include "frontend/inspect/explanation.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <utility>

#include "codegen/compile.h"
#include "lazyfuse/error.h"
#include "passes/fusion/roots.h"

namespace lazyfuse::inspect {
namespace {

using ir::Id;
using ir::Op;

// A value keeps the line of the first recorded one that became it. One that a pass has made takes
// the line of the value that it helps to replace.
std::vector<ir::SourceLine> trace_sources(const ir::Listing& recorded, const ir::Graph& graph,
                                          const std::vector<Id>& renamed) {
  std::vector<ir::SourceLine> sources(graph.size());
  std::vector<bool> is_recorded(graph.size());
  for (Id old = std::ssize(recorded.sources) - 1; old >= 0; --old) {
    const Id id = renamed[old];
    if (id == ir::kNone) continue;
    sources[id] = recorded.sources[old];
    is_recorded[id] = true;
  }
  for (Id id = graph.size() - 1; id >= 0; --id) {
    for (const Id operand : graph[id].operands) {
      if (!is_recorded[operand]) sources[operand] = sources[id];
    }
  }
  return sources;
}

void make_set(std::vector<Id>& ids) {
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
}

// For each value that is stored without fusion, the bytes that its kernel then moves.
std::vector<int64_t> bytes_without_fusion(const ir::Graph& graph, const ir::Target& target) {
  const std::vector<bool> is_stored = passes::choose_roots(graph, target, false).is_root;
  std::vector<std::vector<Id>> reads(graph.size());
  std::vector<int64_t> bytes(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    std::vector<Id>& own = reads[id];
    for (const Id operand : graph[id].operands) {
      if (is_stored[operand] || graph[operand].op == Op::input) {
        own.push_back(operand);
      } else {
        own.insert(own.end(), reads[operand].begin(), reads[operand].end());
      }
    }
    make_set(own);
    if (!is_stored[id]) continue;
    bytes[id] = graph[id].bytes();
    for (const Id read : own) bytes[id] += graph[read].bytes();
  }
  return bytes;
}

void add_group(KernelFacts& facts, const ir::Plan& plan, const ir::Group& group,
               const std::vector<int64_t>& unfused) {
  const int64_t read = ir::bytes_read(plan, group);
  const int64_t written = ir::bytes_written(plan, group);
  facts.bytes_read += read;
  facts.bytes_written += written;
  int ops = 0;
  int64_t unfused_bytes = 0;
  for (const Id id : group.values) {
    unfused_bytes += unfused[id];
    if (!ir::does_work(plan.graph[id].op)) continue;
    ++ops;
    ++(plan.graph[id].backward ? facts.backward_ops : facts.forward_ops);
  }
  // A lone op has nothing to fuse with, be it a copy of a view or a scatter in place.
  facts.unfused_bytes += ops > 1 ? unfused_bytes : read + written;

  ir::Group& all = facts.group;
  all.elements += group.elements;
  all.roots.insert(all.roots.end(), group.roots.begin(), group.roots.end());
  all.values.insert(all.values.end(), group.values.begin(), group.values.end());
  all.reads.insert(all.reads.end(), group.reads.begin(), group.reads.end());
}

std::vector<KernelFacts> gather_facts(const Explanation& explanation, codegen::Launches lowered) {
  const ir::Plan& plan = explanation.plan;
  const std::vector<int64_t> unfused = bytes_without_fusion(plan.graph, explanation.target);
  std::vector<KernelFacts> kernels;
  for (size_t i = 0; i < lowered.launches.size(); ++i) {
    const ir::Group& first = plan.groups[lowered.groups[i].front()];
    KernelFacts& facts = kernels.emplace_back();
    facts.name = ir::kernel_name(plan, first);
    facts.launch = std::move(lowered.launches[i]);
    facts.group.kernel_shape = first.kernel_shape;
    facts.group.stages = first.stages;
    facts.group.cuts = first.cuts;
    facts.combo = static_cast<int>(lowered.groups[i].size());
    facts.source =
        explanation.sources[first.leader != ir::kNone ? first.leader : first.writes().back()];
    for (const int group : lowered.groups[i]) {
      add_group(facts, plan, plan.groups[group], unfused);
      facts.estimate.add(passes::estimate(plan, plan.groups[group], explanation.target));
    }
    make_set(facts.group.values);
    make_set(facts.group.reads);
  }
  return kernels;
}

// The first op of a kernel that reads a value, or else that reads a mere renaming of it.
Id first_use(const ir::Graph& graph, const ir::Group& reader, Id stored) {
  Id use = stored;
  for (const Id id : reader.values) {
    if (std::ranges::count(graph[id].operands, use) == 0) continue;
    use = id;
    if (graph[id].op != Op::reshape) break;
  }
  return use;
}

// What both kernels read would be read once by one. That counts against the first boundary between
// them.
void add_second_reads(std::vector<Boundary>& boundaries, const ir::Graph& graph,
                      const std::vector<KernelFacts>& kernels) {
  absl::flat_hash_set<std::pair<int, int>> pairs;
  for (Boundary& boundary : boundaries) {
    if (!pairs.emplace(boundary.writer, boundary.reader).second) continue;
    for (const Id id : kernels[boundary.writer].group.reads) {
      if (std::ranges::binary_search(kernels[boundary.reader].group.reads, id)) {
        boundary.bytes += graph[id].bytes();
      }
    }
  }
}

std::vector<Boundary> find_boundaries(const ir::Graph& graph,
                                      const std::vector<KernelFacts>& kernels) {
  std::vector<Boundary> boundaries(graph.size());
  for (int kernel = 0; kernel < std::ssize(kernels); ++kernel) {
    const ir::Group& group = kernels[kernel].group;
    for (const Id id : group.reads) {
      Boundary& boundary = boundaries[id];
      if (graph[id].op == Op::input) continue;
      boundary.bytes += graph[id].bytes();
      if (boundary.use != ir::kNone) continue;
      boundary.reader = kernel;
      boundary.use = first_use(graph, group, id);
    }
    for (const ir::Root& root : group.roots) {
      if (!root.stored) continue;
      const bool is_output = std::ranges::count(graph.outputs, root.id) > 0;
      boundaries[root.id] = {.id = root.id,
                             .reason = root.reason,
                             .writer = kernel,
                             .bytes = is_output ? 0 : graph[root.id].bytes()};
    }
  }
  std::erase_if(boundaries, [](const Boundary& boundary) { return boundary.use == ir::kNone; });
  add_second_reads(boundaries, graph, kernels);
  std::ranges::stable_sort(boundaries, std::greater{}, &Boundary::bytes);
  return boundaries;
}

}  // namespace

std::vector<std::string> target_names() {
  std::vector<std::string> names{"cpu"};
  for (const ir::NamedGpu& gpu : ir::kNamedGpus) names.emplace_back(gpu.name);
  return names;
}

ir::Target named_target(const std::string& name) {
  if (name == "cpu") return codegen::host_target();
  const auto* gpu = std::ranges::find(ir::kNamedGpus, name, &ir::NamedGpu::name);
  if (gpu != ir::kNamedGpus.end()) return gpu->target;
  throw ArgumentError(absl::StrCat("explain: the target \"", absl::CEscape(name), "\" is none of ",
                                   absl::StrJoin(target_names(), ", ")));
}

}  // namespace lazyfuse::inspect

lazyfuse::detail::Explanation::Explanation(ir::Listing listing, const ir::Target& target,
                                           frontend::LoweredPlan made)
    : recorded(std::move(listing)), target(target), plan(std::move(made.plan)) {
  frontend::run_compiler([&] {
    sources = inspect::trace_sources(recorded, plan.graph, plan.renamed);
    kernels = inspect::gather_facts(*this, std::move(made.lowered));
    boundaries = inspect::find_boundaries(plan.graph, kernels);
  });
}

lazyfuse::detail::Explanation::Explanation(const ir::Listing& listing, const ir::Target& target,
                                           bool fuse)
    : Explanation(listing, target, frontend::plan_and_lower(listing.graph, target, fuse)) {}
