#include "frontend/eval/whole_listing.h"

#include <absl/container/flat_hash_map.h>

#include <mutex>
#include <utility>

#include "frontend/eval/walk.h"
#include "frontend/inspect/watch.h"
#include "frontend/settings.h"

namespace lazyfuse::frontend {
namespace {

using ir::Id;
using ir::Node;
using ir::NodeRef;
using ir::Op;

// Lists one graph or one body. The caller holds ir::graph_mutex().
class Lister {
 public:
  Id add(const NodeRef& root) {
    post_order(
        root, [&](const Node& node) { return ids_.try_emplace(&node).second; },
        [&](const NodeRef& node) {
          const Id id = visit(node);
          ids_[node.get()] = id;
        });
    return ids_.at(root.get());
  }

  ir::Listing listing;
  std::vector<NodeRef> inputs;

 private:
  Id visit(const NodeRef& node) {
    ir::Value value{*node};
    for (const NodeRef& operand : node->operands) value.operands.push_back(ids_.at(operand.get()));
    if (node->storage || node->op == Op::input) {
      value.op = Op::input;
      value.attributes = ir::Numbered{static_cast<int>(inputs.size())};
      inputs.push_back(node);
    } else if (node->op == Op::scalar) {
      value.attributes = ir::Numbered{static_cast<int>(listing.scalars.size())};
      listing.scalars.push_back(node->value);
    } else if (node->op == Op::check_index) {
      std::get<ir::Bounds>(value.attributes).number = checks_++;
    } else if (node->op == Op::loop) {
      add_body(*node->loop, value);
    } else if (node->op == Op::blob ||
               (node->op == Op::identity && node->shape == node->operands[0]->shape)) {
      return value.operands[0];
    }
    value.backward = node->backward && value.op != Op::input;
    listing.sources.push_back({node->where.file_name(), static_cast<int>(node->where.line())});
    return listing.graph.add(std::move(value));
  }

  // A file holds no data, so a tensor that the body made from data becomes one more constant.
  void add_body(const ir::Loop& loop, ir::Value& value) {
    Lister body;
    for (const ir::expr::Expr& parameter : loop.body.parameters) body.add(parameter.node);
    for (const ir::expr::Expr& result : loop.body.results) {
      body.listing.graph.outputs.push_back(body.add(result.node));
    }
    for (const NodeRef& data : std::span(body.inputs).subspan(loop.operands())) {
      value.operands.push_back(add(data));
    }
    body.listing.form = loop.form;
    body.listing.carries = loop.carries;
    body.listing.sequences = loop.sequences;
    value.attributes = ir::Numbered{static_cast<int>(listing.bodies.size())};
    listing.bodies.push_back(std::move(body.listing));
  }

  absl::flat_hash_map<const Node*, Id> ids_;
  int checks_ = 0;
};

}  // namespace

ir::Listing whole_listing(std::span<const NodeRef> roots, std::vector<NodeRef>* inputs) {
  Lister lister;
  const std::scoped_lock lock(ir::graph_mutex());
  for (const NodeRef& root : roots) lister.listing.graph.outputs.push_back(lister.add(root));
  if (inputs != nullptr) *inputs = lister.inputs;
  return std::move(lister.listing);
}

void dump_loops(std::span<const NodeRef> roots) {
  if (!switches().dump_folder.empty()) inspect::dump_loops_once(whole_listing(roots));
}

}  // namespace lazyfuse::frontend
