#include "lazyfuse/explain.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <ostream>
#include <sstream>

#include "frontend/eval/capture.h"
#include "frontend/eval/loops.h"
#include "frontend/inspect/forms.h"
#include "frontend/inspect/stages.h"
#include "frontend/record.h"
#include "frontend/settings.h"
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

// Follows an evaluation: the operands of each loop, then its step, and last what was asked for.
class Explainer {
 public:
  Explainer(Device device, std::string target) : device_(device), target_(std::move(target)) {}

  std::shared_ptr<const inspect::Explanation> explain(std::span<const ir::NodeRef> roots) && {
    add(roots, frontend::Purpose::explain, "");
    return std::move(all_);
  }

 private:
  frontend::Pending collect(std::span<const ir::NodeRef> roots, frontend::Purpose purpose) const {
    const std::scoped_lock lock(ir::graph_mutex());
    return frontend::collect(roots, purpose, &computed_);
  }

  // `within` is empty, or says which step the roots are the results of.
  void add(std::span<const ir::NodeRef> roots, frontend::Purpose purpose,
           const std::string& within) {
    const std::vector<ir::NodeRef> loops = collect(roots, purpose).loops;
    for (const ir::NodeRef& loop : loops) add_loop(*loop, within);
    add_plan(collect(roots, purpose),
             loops.empty() ? within : inside(absl::StrCat("after loop ", last_ended_), within));
  }

  void add_loop(const ir::Node& node, const std::string& within) {
    std::unique_lock lock(ir::graph_mutex());
    const frontend::LiveLoop live(node);
    lock.unlock();
    if (live.results.empty()) return;
    const int number = ++loops_;
    std::vector<ir::NodeRef> operands;
    operands.reserve(live.operands.size());
    for (const auto& operand : live.operands) operands.push_back(operand.node);
    add_plan(collect(operands, frontend::Purpose::roots_only),
             inside(absl::StrCat("before loop ", number), within));
    for (const ir::NodeRef& operand : operands) computed_.insert(operand.get());

    std::vector<ir::NodeRef> results;
    for (const ir::expr::Expr& result : steps_.emplace_back(live.step()).results) {
      results.push_back(result.node);
    }
    add(results, frontend::Purpose::roots_only, inside(step_text(*live.loop, number), within));
    last_ended_ = number;
  }

  void add_plan(const frontend::Pending& pending, const std::string& stage) {
    const ir::Listing listing = frontend::listing_of(pending);
    const ir::Target target =
        target_.empty() ? frontend::planning_target(runtime::backend(device_), listing.graph)
                        : inspect::named_target(target_);
    inspect::Explanation plan(listing, target, frontend::fusion_enabled());
    if (stage.empty()) {
      all_ = std::make_shared<inspect::Explanation>(std::move(plan));
      return;
    }
    if (!all_) all_ = std::make_shared<inspect::Explanation>(ir::Listing{}, target, true);
    inspect::append_stage(*all_, std::move(plan), stage);
  }

  static std::string inside(const std::string& stage, const std::string& within) {
    return within.empty() ? stage : absl::StrCat(stage, ", in ", within);
  }

  static std::string step_text(const ir::Loop& loop, int number) {
    const std::string name = absl::StrCat("loop ", number, " (", loop.body.scope->transform, ")");
    switch (loop.form.kind) {
      case ir::Loop::Kind::scan:
        return absl::StrCat("each of the ", loop.form.steps, " steps of ", name);
      case ir::Loop::Kind::while_loop: return "each step of " + name;
      case ir::Loop::Kind::call: return "the one step of " + name;
    }
    ir::fail("a loop is of no kind");
  }

  Device device_;
  std::string target_;
  int loops_ = 0;
  int last_ended_ = 0;
  frontend::NodeSet computed_;             // By the plans so far.
  std::vector<ir::expr::Function> steps_;  // They keep those nodes alive.
  std::shared_ptr<inspect::Explanation> all_;
};

}  // namespace

Report explain(const std::vector<Tensor>& tensors, ExplainOptions options) {
  const Device device = common_device(tensors);
  std::vector<ir::NodeRef> roots(tensors.size());
  std::ranges::transform(tensors, roots.begin(), frontend::node_of);

  Report report;
  report.source_lines_ = options.source_lines;
  report.explanation_ = Explainer(device, options.target).explain(roots);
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
