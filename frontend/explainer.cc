#include "frontend/explainer.h"

#include <absl/strings/str_cat.h>

#include <utility>

#include "frontend/eval/capture.h"
#include "frontend/eval/loops.h"
#include "frontend/inspect/stages.h"
#include "frontend/settings.h"
#include "lazyfuse/runtime.h"

namespace lazyfuse::frontend {
namespace {

ir::Target target_for(const ir::Graph& graph, Device device, const std::string& name) {
  if (!name.empty()) return inspect::named_target(name);
  return planning_target(runtime::backend(device), graph);
}

// Follows an evaluation: the operands of each loop, then its step, and last what was asked for.
class Explainer {
 public:
  Explainer(Device device, std::string target) : device_(device), target_(std::move(target)) {}

  std::shared_ptr<const inspect::Explanation> explain(std::span<const ir::NodeRef> roots) && {
    add(roots, Purpose::explain, "");
    return std::move(all_);
  }

 private:
  Pending collect(std::span<const ir::NodeRef> roots, Purpose purpose) const {
    const std::scoped_lock lock(ir::graph_mutex());
    return frontend::collect(roots, purpose, &computed_);
  }

  // `within` is empty, or says which step the roots are the results of.
  void add(std::span<const ir::NodeRef> roots, Purpose purpose, const std::string& within) {
    const std::vector<ir::NodeRef> loops = collect(roots, purpose).loops;
    for (const ir::NodeRef& loop : loops) add_loop(*loop, within);
    add_plan(collect(roots, purpose),
             loops.empty() ? within : inside(absl::StrCat("after loop ", last_ended_), within));
  }

  void add_loop(const ir::Node& node, const std::string& within) {
    std::unique_lock lock(ir::graph_mutex());
    const LiveLoop live(node);
    lock.unlock();
    if (live.results.empty()) return;
    const int number = ++loops_;
    std::vector<ir::NodeRef> operands;
    operands.reserve(live.operands.size());
    for (const auto& operand : live.operands) operands.push_back(operand.node);
    add_plan(collect(operands, Purpose::roots_only),
             inside(absl::StrCat("before loop ", number), within));
    for (const ir::NodeRef& operand : operands) computed_.insert(operand.get());

    std::vector<ir::NodeRef> results;
    for (const ir::expr::Expr& result : steps_.emplace_back(live.step()).results) {
      results.push_back(result.node);
    }
    add(results, Purpose::roots_only, inside(step_text(*live.loop, number), within));
    last_ended_ = number;
  }

  void add_plan(const Pending& pending, const std::string& stage) {
    const ir::Listing listing = listing_of(pending);
    const ir::Target target = target_for(listing.graph, device_, target_);
    inspect::Explanation plan(listing, target, fusion_enabled());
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
  NodeSet computed_;                       // By the plans so far.
  std::vector<ir::expr::Function> steps_;  // They keep those nodes alive.
  std::shared_ptr<inspect::Explanation> all_;
};

// No other node of the listing is held, and its inputs have no data.
std::vector<ir::NodeRef> output_nodes(const ir::Listing& listing, Device device) {
  const std::vector<ir::NodeRef> nodes = record(listing, device, [&](ir::Id id) {
    const ir::Value& input = listing.graph[id];
    return ir::expr::make_node(input.op, input.dtype, input.shape, device);
  });
  std::vector<ir::NodeRef> outputs;
  outputs.reserve(listing.graph.outputs.size());
  for (const ir::Id id : listing.graph.outputs) outputs.push_back(nodes[id]);
  return outputs;
}

}  // namespace

std::shared_ptr<const inspect::Explanation> explain_nodes(std::span<const ir::NodeRef> roots,
                                                          Device device,
                                                          const std::string& target) {
  return Explainer(device, target).explain(roots);
}

std::shared_ptr<const inspect::Explanation> explain_listing(const ir::Listing& listing,
                                                            const std::string& target) {
  const Device device = target.empty() ? default_device() : Device::cpu();
  if (!listing.bodies.empty()) return explain_nodes(output_nodes(listing, device), device, target);
  return std::make_shared<inspect::Explanation>(listing, target_for(listing.graph, device, target),
                                                fusion_enabled());
}

}  // namespace lazyfuse::frontend
