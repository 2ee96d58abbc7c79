#include "lazyfuse/explain.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <ostream>
#include <sstream>

#include "frontend/explainer.h"
#include "frontend/inspect/forms.h"
#include "frontend/record.h"
#include "runtime/float_mode.h"

namespace lazyfuse {
namespace {

Device common_device(const std::vector<Tensor>& tensors) {
  for (size_t position = 0; position < tensors.size(); ++position) {
    const Tensor& tensor = tensors[position];
    if (!tensor.defined()) {
      throw ArgumentError(absl::StrCat("explain: tensor ", position, " is an empty handle"));
    }
    if (tensor.device() != tensors[0].device()) {
      std::ostringstream message;
      message << "explain: a plan is for one device, but the tensors are on " << tensors[0].device()
              << " and " << tensor.device();
      throw ArgumentError(message.str());
    }
  }
  return tensors.empty() ? Device::cpu() : tensors[0].device();
}

}  // namespace

Report explain(const std::vector<Tensor>& tensors, ExplainOptions options) {
  const Device device = common_device(tensors);
  std::vector<ir::NodeRef> roots(tensors.size());
  std::ranges::transform(tensors, roots.begin(), frontend::node_of);

  Report report;
  report.source_lines_ = options.source_lines;
  report.explanation_ = frontend::explain_nodes(roots, device, options.target);
  for (const inspect::KernelFacts& facts : report.explanation_->kernels) {
    report.kernels.push_back({facts.name, facts.bytes_read, facts.bytes_written});
  }
  return report;
}

const detail::Explanation& Report::explanation() const {
  if (!explanation_) throw ArgumentError("this Report is empty: explain() makes one");
  return *explanation_;
}

std::string Report::text() const {
  const runtime::StandardFloatMode mode;  // Sizes and constants are rounded for print.
  return inspect::to_text(explanation(), source_lines_);
}

std::string Report::dot() const {
  const runtime::StandardFloatMode mode;
  return inspect::to_dot(explanation());
}

std::string Report::html() const {
  const runtime::StandardFloatMode mode;
  return inspect::to_html(explanation());
}

std::string Report::llvm_ir() const { return inspect::to_llvm_ir(explanation()); }

std::string Report::ptx() const {
  if (!explanation().target.is_gpu()) {
    throw ArgumentError(
        "ptx: this plan is for the CPU; ask explain for a GPU, as with {.target = \"sm_90\"}");
  }
  return inspect::to_ptx(explanation());
}

std::ostream& operator<<(std::ostream& out, const Report& report) { return out << report.text(); }

}  // namespace lazyfuse
