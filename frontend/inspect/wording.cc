#include "frontend/inspect/wording.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "frontend/planning.h"
#include "ir/check.h"

namespace lazyfuse::inspect {
namespace {

// Three digits, in the first unit that needs no more. Each unit is 1000 of the one before.
std::string in_units(double amount, std::initializer_list<const char*> units) {
  for (const char* unit : units | std::views::take(units.size() - 1)) {
    if (amount < 999.5) return absl::StrFormat("%.3g %s", amount, unit);
    amount /= 1000;
  }
  return absl::StrFormat("%.*f %s", amount < 10 ? 2 : 1, amount, *std::rbegin(units));
}

int64_t bytes_moved(const ir::Plan& plan) {
  int64_t bytes = 0;
  for (const ir::Group& group : plan.groups) {
    bytes += ir::bytes_read(plan, group) + ir::bytes_written(plan, group);
  }
  return bytes;
}

const char* remedy_for_other_index(const ir::Value& stored) {
  if (stored.op == ir::Op::assemble) return "work on the pieces, and put them together last";
  if (ir::is_reduction(stored.op)) {
    return "shift, transpose or gather the operand of the reduction, and not its result";
  }
  return "shift, transpose, broadcast or gather what it is made from, and not it; or, if it is "
         "cheap, do not ask for its value";
}

// It speaks of the reader's kernel if that has a leader, and else of the writer's.
const char* remedy_for_own_kernel(const Explanation& explanation, const Boundary& boundary) {
  using enum ir::KernelShape;
  const KernelFacts& reader = explanation.kernels[boundary.reader];
  const KernelFacts& writer = explanation.kernels[boundary.writer];
  if (reader.launch.kernel.calls_library || writer.launch.kernel.calls_library) {
    return "cuBLASLt takes no other op; LAZYFUSE_CUBLASLT=0 fuses elementwise ops after a product";
  }
  if (explanation.plan.graph[boundary.id].op == ir::Op::identity) {
    return "tensor cores read this factor from a transposed copy; keep it in that order, as an "
           "image with its channels last";
  }
  switch (reader.group.kernel_shape) {
    case matmul:
      return "a product takes only views, casts and a scaling of its factors; move other ops after "
             "it";
    case scan:
      return "a scan takes only elementwise ops and views before it, if nothing else needs them";
    case sort:
      return "a sort takes only elementwise ops and views before it, if nothing else needs them";
    case scatter:
      return "a scatter changes a stored base, and takes only elementwise ops and views of its "
             "values";
    default: break;
  }
  switch (writer.group.kernel_shape) {
    case nest: return "each reduction or product of a square that is not stored has its own kernel";
    case matmul:
      return "a product takes elementwise ops after it, but no reduction of rows or columns";
    case scan: return "a scan takes elementwise ops after it, but no reduction of rows or columns";
    case sort: return "a sort takes elementwise ops after it, but no reduction of rows or columns";
    default: return "a scatter takes no op after it; apply that to its values and its base instead";
  }
}

}  // namespace

std::string counted(int64_t count, const std::string& noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

std::string bytes_text(int64_t bytes) {
  return in_units(static_cast<double>(bytes), {"B", "kB", "MB", "GB"});
}

std::string seconds_text(double seconds) { return in_units(seconds * 1e6, {"us", "ms", "s"}); }

std::string html_text(absl::string_view text) {
  return absl::StrReplaceAll(text,
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

std::string device_text(Device device) { return (std::ostringstream() << device).str(); }

std::string op_text(const ir::Value& value) {
  switch (value.op) {
    case ir::Op::pad:
    case ir::Op::fold_pad:
      return absl::StrCat(name(value.op), " ", name(value.as<ir::Padding>().border));
    case ir::Op::reduce:
    case ir::Op::reduce_parts:
    case ir::Op::scan: return absl::StrCat(name(value.op), " ", name(value.combine()));
    default: return name(value.op);
  }
}

std::string ops_text(const ir::Graph& graph, const std::vector<ir::Id>& ids) {
  const auto works = [&](ir::Id id) { return ir::does_work(graph[id].op); };
  const bool any_works = std::ranges::any_of(ids, works);
  std::vector<std::pair<std::string, int>> counts;
  for (const ir::Id id : ids) {
    if (any_works && !works(id)) continue;
    const std::string op = op_text(graph[id]);
    const auto found = std::ranges::find(counts, op, &std::pair<std::string, int>::first);
    ++(found == counts.end() ? counts.emplace_back(op, 0) : *found).second;
  }
  return absl::StrJoin(counts, ", ", [](std::string* text, const auto& entry) {
    absl::StrAppend(text, entry.first, entry.second > 1 ? absl::StrCat(" ×", entry.second) : "");
  });
}

std::string long_text(const ir::SourceLine& source) {
  if (source.file.empty()) return "";
  std::string file = source.file;
  std::ranges::replace_if(file, absl::ascii_iscntrl, '?');
  return absl::StrCat(file, ":", source.line);
}

std::string short_text(const ir::SourceLine& source) {
  const std::string text = long_text(source);
  return text.substr(text.rfind('/') + 1);
}

std::string target_name(const ir::Target& target) {
  return target.is_gpu() ? absl::StrCat("sm_", target.sm) : "the CPU";
}

const char* remedy(const Explanation& explanation, const Boundary& boundary) {
  using enum ir::Reason;
  switch (boundary.reason) {
    case requested: return "leave it out of the evaluation, unless you need its value";
    case fusion_off: return "unset LAZYFUSE_FUSE";
    case other_index: return remedy_for_other_index(explanation.plan.graph[boundary.id]);
    case whole_reduction:
      return "reduce each row apart, use the result of an earlier step, or apply it after the "
             "next reduction";
    case other_shape:
      return "give both the same number of elements, or leave the reader to a later evaluation "
             "that has its size";
    case other_dims: return "reduce the same dims in both";
    case split_reduction:
      return "only shorter reductions, or more of them, fill the device without parts";
    case own_kernel: return remedy_for_own_kernel(explanation, boundary);
    case kernel_between: return "remove the boundaries around the kernel between";
    case too_large: return "use fewer ops, borders or distinct tensors in one evaluation";
  }
  ir::fail("unknown reason");
}

std::string estimate_text(const passes::Estimate& estimate, const ir::Target& target) {
  return absl::StrCat("about ", seconds_text(estimate.seconds()),
                      target.is_gpu() ? "" : " on one core", ", bound by ", estimate.bound());
}

std::string launch_text(const KernelFacts& facts, const ir::Target& target) {
  const ir::Launch& launch = facts.launch;
  const std::string work = absl::StrCat(
      ir::name(facts.group.kernel_shape), " over ", counted(facts.group.elements, "element"),
      facts.combo > 1 ? absl::StrCat(" as a combo of ", facts.combo) : "", ", in ");
  if (launch.kernel.calls_library) return work + "a call of cuBLASLt";
  if (!target.is_gpu()) return work + counted(launch.blocks, "task");
  const int64_t shared = ir::shared_bytes(launch.kernel);
  return absl::StrCat(work, counted(launch.blocks, "block"), " of ",
                      counted(launch.kernel.threads, "thread"),
                      shared == 0 ? "" : ", with " + bytes_text(shared) + " of shared memory");
}

std::string summary_text(const Explanation& explanation) {
  const int64_t kernels = std::ssize(explanation.kernels);
  if (kernels == 0) return "There is nothing to compute.";
  const ir::Plan unfused =
      frontend::verified_plan(explanation.recorded.graph, explanation.target, false);
  return absl::StrCat(counted(kernels, "kernel"), " for ", target_name(explanation.target),
                      kernels == 1 ? " moves " : " move ",
                      bytes_text(bytes_moved(explanation.plan)), ". Without fusion, ",
                      counted(std::ssize(unfused.groups), "kernel"), " would move ",
                      bytes_text(bytes_moved(unfused)), ".",
                      explanation.kernels[0].stage.empty() ? "" : " A loop's step counts once.");
}

}  // namespace lazyfuse::inspect
