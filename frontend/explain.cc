#include "lazyfuse/explain.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include <mutex>
#include <ostream>
#include <sstream>
#include <utility>

#include "codegen/compile.h"
#include "codegen/launches.h"
#include "frontend/dot.h"
#include "frontend/fusion_switch.h"
#include "frontend/pending.h"
#include "frontend/planning_target.h"
#include "frontend/program.h"
#include "frontend/record.h"

namespace lazyfuse {

struct detail::Explanation {
  ir::Plan plan;
  codegen::Launches lowered;
  ir::Target target;
  std::vector<ir::Bits> scalars;
};

namespace {

// The shared memory is that of the T4, the A100 and the H100.
ir::Target named_target(const std::string& name) {
  if (name == "cpu") return codegen::host_target();
  if (name == "sm_75") return {.sm = 75, .shared_bytes = 64 << 10};
  if (name == "sm_80") return {.sm = 80, .shared_bytes = 163 << 10};
  if (name == "sm_90") return {.sm = 90, .shared_bytes = 227 << 10};
  throw ArgumentError(absl::StrCat("explain: the target \"", absl::CEscape(name),
                                   "\" is none of cpu, sm_75, sm_80 and sm_90"));
}

std::vector<ir::NodeRef> nodes_on_one_device(const std::vector<Tensor>& tensors) {
  std::vector<ir::NodeRef> nodes;
  for (const Tensor& tensor : tensors) {
    if (!tensor.defined()) {
      throw ArgumentError(absl::StrCat("explain: tensor ", nodes.size(), " is an empty handle"));
    }
    if (tensor.device() != tensors[0].device()) {
      std::ostringstream message;
      message << "explain: a plan is for one device, but the tensors are on " << tensors[0].device()
              << " and " << tensor.device();
      throw ArgumentError(message.str());
    }
    nodes.push_back(frontend::node_of(tensor));
  }
  return nodes;
}

using Emitter = std::string (*)(const ir::Kernel&, const ir::Target&);

std::string each_kernel(const detail::Explanation& explanation, Emitter emit) {
  std::string text;
  for (const ir::Launch& launch : explanation.lowered.launches) {
    const ir::Kernel& kernel = launch.kernel;
    if (kernel.calls_library) continue;
    ir::verify(kernel);
    absl::StrAppend(&text, text.empty() ? "" : "\n", emit(kernel, explanation.target));
  }
  return text;
}

}  // namespace

Report explain(const std::vector<Tensor>& tensors, ExplainOptions options) {
  const std::vector<ir::NodeRef> nodes = nodes_on_one_device(tensors);
  const Device device = nodes.empty() ? Device::cpu() : nodes[0]->device;
  std::unique_lock lock(ir::graph_mutex());
  frontend::Pending pending = frontend::collect(nodes, frontend::Companions::include);
  lock.unlock();
  const ir::Graph graph = frontend::decode(pending.key);
  const ir::Target target = options.target.empty()
                                ? frontend::planning_target(runtime::backend(device), graph)
                                : named_target(options.target);
  ir::Plan plan = frontend::verified_plan(graph, target, frontend::fusion_enabled());

  Report report;
  codegen::Launches lowered = codegen::lower_plan(plan, target);
  for (const std::vector<int>& groups : lowered.groups) {
    KernelReport launch{ir::kernel_name(plan, plan.groups[groups[0]]), 0, 0};
    for (const int group : groups) {
      launch.bytes_read += ir::bytes_read(plan, plan.groups[group]);
      launch.bytes_written += ir::bytes_written(plan, plan.groups[group]);
    }
    report.kernels.push_back(std::move(launch));
  }
  report.explanation_ = std::make_shared<const detail::Explanation>(
      detail::Explanation{std::move(plan),
                          std::move(lowered),
                          target,
                          {pending.scalars.begin(), pending.scalars.end()}});
  return report;
}

const detail::Explanation& Report::explanation() const {
  if (!explanation_) throw ArgumentError("this Report is empty: explain() makes one");
  return *explanation_;
}

std::string Report::text() const { return ir::to_string(explanation().plan); }

std::string Report::dot() const {
  return frontend::to_dot(explanation().plan, explanation().scalars);
}

std::string Report::llvm_ir() const { return each_kernel(explanation(), codegen::llvm_ir); }

std::string Report::ptx() const {
  if (!explanation().target.is_gpu()) {
    throw ArgumentError(
        "ptx: this plan is for the CPU; ask explain for a GPU, as with {.target = \"sm_90\"}");
  }
  return each_kernel(explanation(), codegen::compile);
}

std::ostream& operator<<(std::ostream& out, const Report& report) { return out << report.text(); }

}  // namespace lazyfuse
