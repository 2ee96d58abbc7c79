// The forms that are plain text: the report, and the kernels' code.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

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
      ir::describe(boundary.reason), remedy(boundary.reason));
}

std::string kernel_text(const Explanation& explanation, const KernelFacts& facts) {
  return absl::StrCat(facts.name, "\n  ", launch_text(facts, explanation.target), "\n  ",
                      facts.forward_ops, " forward and ", facts.backward_ops, " backward ops read ",
                      bytes_text(facts.bytes_read), " and write ", bytes_text(facts.bytes_written),
                      "; without fusion they would move ", bytes_text(facts.unfused_bytes), "\n");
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
  for (const Boundary& boundary : explanation.boundaries) {
    text += boundary_text(explanation, boundary, source_lines);
  }
  const std::vector<KernelFacts>& kernels = explanation.kernels;
  for (size_t i = 0; i < kernels.size(); ++i) {
    if (kernels[i].stage != (i == 0 ? "" : kernels[i - 1].stage)) {
      absl::StrAppend(&text, "\n---- ", kernels[i].stage, "\n");
    }
    absl::StrAppend(&text, "\nkernel ", i + 1, ": ", kernel_text(explanation, kernels[i]),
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
