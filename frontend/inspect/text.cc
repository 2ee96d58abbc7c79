// The forms that are plain text: the report, and the kernels' code.
#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "codegen/compile.h"
#include "frontend/inspect/forms.h"
#include "frontend/inspect/wording.h"
#include "frontend/planning.h"

namespace lazyfuse::inspect {
namespace {

using ir::Id;

std::string where(const Explanation& explanation, Id id, const char* before, bool source_lines) {
  const std::string source = source_lines ? long_text(explanation.sources[id]) : "";
  return source.empty() ? "" : before + source;
}

std::string boundary_text(const Explanation& explanation, const Boundary& boundary,
                          bool source_lines) {
  const ir::Graph& graph = explanation.plan.graph;
  const auto end_text = [&](int kernel, Id id) {
    return absl::StrCat("kernel ", kernel + 1, ", ", graph[id].backward ? "backward " : "",
                        op_text(graph[id]), where(explanation, id, " at ", source_lines));
  };
  return absl::StrFormat(
      "\nboundary %%%d : %s costs %s\n"
      "  from    %s\n"
      "  to      %s\n"
      "  reason  %s\n"
      "  remedy  %s\n",
      boundary.id, type_text(graph[boundary.id]), bytes_text(boundary.bytes),
      end_text(boundary.writer, boundary.id), end_text(boundary.reader, boundary.use),
      ir::describe(boundary.reason), remedy(explanation, boundary));
}

// Past so many, a report tells of like boundaries and of equal kernels together.
constexpr size_t kMostKernelsInFull = 16;

// The positions of the items with each key, in the order of the first ones.
std::vector<std::vector<size_t>> group_alike(const Explanation& explanation, size_t count,
                                             absl::FunctionRef<std::string(size_t)> key_of) {
  const bool is_large = explanation.kernels.size() > kMostKernelsInFull;
  absl::flat_hash_map<std::string, size_t> known;
  std::vector<std::vector<size_t>> groups;
  for (size_t item = 0; item < count; ++item) {
    const size_t group =
        is_large ? known.try_emplace(key_of(item), groups.size()).first->second : item;
    if (group == groups.size()) groups.emplace_back();
    groups[group].push_back(item);
  }
  return groups;
}

std::string boundaries_text(const Explanation& explanation, bool source_lines) {
  const std::vector<Boundary>& boundaries = explanation.boundaries;
  auto groups = group_alike(explanation, boundaries.size(), [&](size_t item) {
    const Boundary& boundary = boundaries[item];
    return absl::StrCat(long_text(explanation.sources[boundary.id]),
                        op_text(explanation.plan.graph[boundary.id]),
                        remedy(explanation, boundary));
  });
  const auto bytes_of = [&](const std::vector<size_t>& group) {
    int64_t bytes = 0;
    for (const size_t item : group) bytes += boundaries[item].bytes;
    return bytes;
  };
  std::ranges::stable_sort(groups, std::greater{}, bytes_of);
  std::string text;
  for (const std::vector<size_t>& group : groups) {
    text += boundary_text(explanation, boundaries[group[0]], source_lines);
    if (group.size() == 1) continue;
    absl::StrAppend(&text, "  alike   ", group.size(), " of this op and line cost ",
                    bytes_text(bytes_of(group)), " in all\n");
  }
  return text;
}

// "runs 25 times, in about 2.1 ms: as kernels 3, 5, 7 and 22 more"
std::string repeats_text(const Explanation& explanation, const std::vector<size_t>& group) {
  constexpr size_t kMostNamed = 8;
  if (group.size() == 1) return "";
  double seconds = 0;
  std::vector<size_t> numbers;
  for (const size_t kernel : group) {
    seconds += explanation.kernels[kernel].estimate.seconds();
    if (numbers.size() < kMostNamed) numbers.push_back(kernel + 1);
  }
  const size_t unnamed = group.size() - numbers.size();
  return absl::StrCat("  runs ", group.size(), " times, in about ", seconds_text(seconds),
                      ": as kernels ", absl::StrJoin(numbers, ", "),
                      unnamed > 0 ? absl::StrCat(" and ", unnamed, " more") : "", "\n");
}

std::string kernel_text(const Explanation& explanation, const KernelFacts& facts) {
  return absl::StrCat(facts.name, "\n  ", launch_text(facts, explanation.target), "\n  ",
                      facts.forward_ops, " forward and ", facts.backward_ops, " backward ops read ",
                      bytes_text(facts.bytes_read), " and write ", bytes_text(facts.bytes_written),
                      "; without fusion they would move ", bytes_text(facts.unfused_bytes), "\n  ",
                      estimate_text(facts.estimate, explanation.target), "\n");
}

using Emitter = std::string (*)(const ir::Kernel&, const ir::Target&);

std::string each_kernel(const Explanation& explanation, Emitter emit) {
  std::string text;
  for (const KernelFacts& facts : explanation.kernels) {
    absl::StrAppend(&text, text.empty() ? "" : "\n", emit(facts.launch.kernel, explanation.target));
  }
  return text;
}

}  // namespace

std::string to_text(const Explanation& explanation, const ir::Group& group, bool source_lines) {
  const ir::Graph& graph = explanation.plan.graph;
  std::string text;
  for (const Id id : group.reads) {
    absl::StrAppend(&text, "  read %", id, " : ", type_text(graph[id]), "\n");
  }
  for (const Id id : group.values) {
    absl::StrAppend(&text, "  ", ir::to_string(graph, id, explanation.recorded.scalars),
                    where(explanation, id, "  # ", source_lines), "\n");
  }
  return text + ir::stores_text(group);
}

std::string to_text(const Explanation& explanation, bool source_lines) {
  const ir::Plan& plan = explanation.plan;
  std::string text = summary_text(explanation) + "\n";
  if (const int flushed = explanation.recorded.flushed_inputs; flushed > 0) {
    absl::StrAppend(&text,
                    "This is not all the work: the graph grew so long or old that its start was ",
                    "evaluated unasked, into ", counted(flushed, "input"), " of this plan.\n");
  }
  text += boundaries_text(explanation, source_lines);
  const std::vector<KernelFacts>& kernels = explanation.kernels;
  const auto code_of = [&](size_t kernel) {
    const KernelFacts& facts = kernels[kernel];
    return absl::StrCat(facts.stage, long_text(facts.source), ir::to_string(facts.launch.kernel));
  };
  for (const std::vector<size_t>& group : group_alike(explanation, kernels.size(), code_of)) {
    const size_t i = group[0];
    if (kernels[i].stage != (i == 0 ? "" : kernels[i - 1].stage)) {
      absl::StrAppend(&text, "\n---- ", kernels[i].stage, "\n");
    }
    absl::StrAppend(&text, "\nkernel ", i + 1, ": ", kernel_text(explanation, kernels[i]),
                    repeats_text(explanation, group),
                    to_text(explanation, kernels[i].group, source_lines));
  }
  return text + "\n" + ir::outputs_text(plan.graph);
}

std::string to_llvm_ir(const ir::Kernel& kernel, const ir::Target& target) {
  if (kernel.calls_library) return "; " + kernel.name + " is a call of cuBLASLt\n";
  std::string text;
  frontend::run_compiler([&] { text = codegen::llvm_ir(kernel, target); });
  return text;
}

std::string to_ptx(const ir::Kernel& kernel, const ir::Target& target) {
  if (kernel.calls_library) return "// " + kernel.name + " is a call of cuBLASLt\n";
  std::string text;
  frontend::run_compiler([&] { text = codegen::compile(kernel, target); });
  return text;
}

std::string to_llvm_ir(const Explanation& explanation) {
  return each_kernel(explanation, to_llvm_ir);
}

std::string to_ptx(const Explanation& explanation) { return each_kernel(explanation, to_ptx); }

}  // namespace lazyfuse::inspect
