#include "ir/plan/plan.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "ir/check.h"

namespace lazyfuse::ir {
namespace {

int64_t total_bytes(const Graph& graph, const std::vector<Id>& ids) {
  int64_t bytes = 0;
  for (const Id id : ids) bytes += graph[id].bytes();
  return bytes;
}

// What a scatter in place leaves untouched of its base, at least.
int64_t bytes_spared(const Graph& graph, const Group& group) {
  const Root& root = group.roots.front();
  if (group.kernel_shape != KernelShape::scatter || root.reuses == kNone || root.copies) return 0;
  const Value& scatter = graph[root.id];
  return std::max<int64_t>(scatter.bytes() - graph[scatter.operands.back()].bytes(), 0);
}

std::string to_string(const Plan& plan, const Group& group) {
  std::string text =
      absl::StrCat(kernel_name(plan, group), " over ", group.elements, " elements, reads ",
                   bytes_read(plan, group), " bytes, writes ", bytes_written(plan, group), "\n");
  for (const Id id : group.reads) {
    const Value& value = plan.graph[id];
    absl::StrAppend(&text, "  read %", id, " : ", type_text(value), "\n");
  }
  for (const Id id : group.values) {
    absl::StrAppend(&text, "  ", ir::to_string(plan.graph, id), "\n");
  }
  return text + stores_text(group);
}

}  // namespace

std::vector<Id> Group::writes() const {
  std::vector<Id> ids;
  for (const Root& root : roots) {
    if (root.stored) ids.push_back(root.id);
  }
  return ids;
}

Shape Stage::region(const std::vector<Cut>& cuts) const {
  Shape extents;
  for (size_t dim = 0; dim < cuts.size(); ++dim) {
    extents.push_back(cuts[dim].tile + reach[dim].high - reach[dim].low);
  }
  return extents;
}

void verify(const Plan& plan) {
  const Graph& graph = plan.graph;
  verify(graph);
  std::vector<bool> in_memory(graph.size());
  for (Id id = 0; id < graph.size(); ++id) in_memory[id] = graph[id].op == Op::input;

  std::vector<int> last_use(graph.size(), -1);   // The last combo to read each value.
  std::vector<int> stored_in(graph.size(), -1);  // The combo that wrote each value.
  int combo = 0;
  for (const Group& group : plan.groups) {
    if (!group.beside_previous) ++combo;
    for (const Root& root : group.roots) {
      if (root.reuses == kNone || root.copies) continue;
      const Value& old = graph[root.reuses];
      check(old.op != Op::input || old.dead, "a kernel overwrites a live input");
      check(last_use[root.reuses] != combo, "a kernel overwrites what one beside it uses");
      check(root.id == group.leader || std::ranges::count(group.overwritable, root.reuses) == 1,
            "a kernel overwrites what it reads elsewhere");
    }
    for (const Id id : group.reads) {
      check(stored_in[id] != combo, "a kernel reads what one beside it stores");
      last_use[id] = combo;
    }
    const auto computes = [&](Id id) { return std::ranges::binary_search(group.values, id); };
    for (const Id id : group.reads) check(in_memory[id], "a kernel reads what is not yet stored");
    for (const Id id : group.values) {
      for (const Id operand : graph[id].operands) {
        check(computes(operand) || std::ranges::binary_search(group.reads, operand),
              "a kernel lacks an operand");
      }
    }
    for (const Root& root : group.roots) check(computes(root.id), "a kernel lacks its root");
    for (const Root& root : group.roots) {
      if (root.reuses != kNone && !root.copies) in_memory[root.reuses] = false;
    }
    check(!group.writes().empty(), "a kernel stores nothing");
    for (const Id id : group.writes()) {
      check(!in_memory[id], "a value is stored twice");
      in_memory[id] = true;
      stored_in[id] = combo;
    }
  }
  for (const Id id : graph.outputs) {
    check(in_memory[id] || graph[id].numel() == 0, "an output is never stored");
  }
}

std::string kernel_name(const Plan& plan, const Group& group) {
  if (group.leader != kNone && plan.graph[group.leader].op == Op::library_call)
    return "cublaslt_matmul";
  constexpr size_t kMostWords = 5;
  std::vector<std::string> words{name(group.kernel_shape)};
  const auto add_ops = [&](auto is_wanted) {
    for (const Id id : group.values) {
      const Op op = plan.graph[id].op;
      if (is_wanted(op) && words.size() < kMostWords &&
          std::ranges::count(words, ir::name(op)) == 0) {
        words.emplace_back(ir::name(op));
      }
    }
  };
  // The rarer ops tell kernels apart best, so they come first.
  add_ops([](Op op) {
    const bool is_common = is_kind<OpKind::source, OpKind::view>(op) || is_elementwise(op);
    return !is_common || is_library_math(op) || op == Op::random_bits || op == Op::unfold;
  });
  add_ops(is_kind<OpKind::arithmetic, OpKind::comparison>);
  return absl::StrJoin(words, "_");
}

int64_t bytes_read(const Plan& plan, const Group& group) {
  return total_bytes(plan.graph, group.reads) - bytes_spared(plan.graph, group);
}

int64_t bytes_written(const Plan& plan, const Group& group) {
  return total_bytes(plan.graph, group.writes()) - bytes_spared(plan.graph, group);
}

const char* describe(Reason reason) {
  switch (reason) {
    case Reason::requested: return "it was asked for";
    case Reason::fusion_off: return "fusion is off";
    case Reason::other_index:
      return "it is read at another index than it is computed at, and is not recomputed";
    case Reason::whole_reduction: return "its readers must wait for a reduction of everything";
    case Reason::other_shape: return "its reader's kernel walks another number of elements";
    case Reason::other_dims: return "its reader's kernel reduces other dims";
    case Reason::split_reduction: return "these are the parts of a reduction that blocks share";
    case Reason::own_kernel: return "a matmul, scan, sort or scatter needs a kernel of its own";
    case Reason::kernel_between: return "another kernel must run between it and its reader";
    case Reason::too_large: return "one kernel for it and its reader would be too large";
  }
  fail("unknown reason");
}

const char* name(KernelShape shape) {
  switch (shape) {
    case KernelShape::map: return "map";
    case KernelShape::stencil: return "stencil";
    case KernelShape::batch: return "batch";
    case KernelShape::row: return "row";
    case KernelShape::column: return "column";
    case KernelShape::scan: return "scan";
    case KernelShape::sort: return "sort";
    case KernelShape::scatter: return "scatter";
    case KernelShape::matmul: return "matmul";
    case KernelShape::nest: return "nest";
  }
  fail("unknown kernel shape");
}

std::string stores_text(const Group& group) {
  std::string text;
  for (const Stage& stage : group.stages) {
    for (const Stage::Kept& kept : stage.kept) {
      absl::StrAppend(&text, "  stage %", kept.id, " in tiles of ",
                      absl::StrJoin(stage.region(group.cuts), " by "), "\n");
    }
  }
  for (const Root& root : group.roots) {
    if (root.stored)
      absl::StrAppend(&text, "  store %", root.id, ": ", describe(root.reason), "\n");
    if (root.reuses != kNone) {
      absl::StrAppend(&text, "    into ", root.copies ? "a copy of %" : "the buffer of %",
                      root.reuses, "\n");
    }
  }
  return text;
}

std::string to_string(const Plan& plan) {
  std::string text;
  for (size_t position = 0; position < plan.groups.size(); ++position) {
    absl::StrAppend(&text, "kernel ", position + 1, ": ", to_string(plan, plan.groups[position]));
  }
  return text + outputs_text(plan.graph);
}

}  // namespace lazyfuse::ir
