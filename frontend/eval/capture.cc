#include "frontend/eval/capture.h"

#include <algorithm>

#include "frontend/record.h"
#include "ir/record/expr.h"

namespace lazyfuse::frontend {

using ir::Id;
using ir::Op;

ir::Listing listing_of(const Pending& pending) {
  ir::Listing listing{ir::decode(pending.key), {pending.scalars.begin(), pending.scalars.end()}};
  for (const std::source_location& where : pending.sources) {
    listing.sources.push_back({where.file_name(), static_cast<int>(where.line())});
  }
  listing.flushed_inputs = pending.flushed_inputs;
  return listing;
}

Capture capture(const std::vector<Tensor>& tensors, Purpose purpose) {
  std::vector<ir::NodeRef> nodes(tensors.size());
  std::ranges::transform(tensors, nodes.begin(), node_of);
  std::unique_lock lock(ir::graph_mutex());
  const Pending pending = collect(nodes, purpose);
  lock.unlock();
  return {listing_of(pending), pending.inputs};
}

std::vector<ir::NodeRef> record(const ir::Listing& listing, Device device,
                                absl::FunctionRef<ir::NodeRef(Id)> input) {
  std::vector<ir::NodeRef> nodes;
  for (Id id = 0; id < listing.graph.size(); ++id) {
    const ir::Value& value = listing.graph[id];
    if (value.op == Op::input) {
      nodes.push_back(input(id));
      continue;
    }
    ir::NodeRef node = ir::expr::make_node(value.op, value.dtype, value.shape, device);
    node->attributes = value.attributes;
    node->backward = value.backward;
    if (value.op == Op::scalar) node->value = listing.scalars[value.as<ir::Numbered>().number];
    for (const Id operand : value.operands) node->operands.push_back(nodes[operand]);
    nodes.push_back(std::move(node));
  }
  return nodes;
}

}  // namespace lazyfuse::frontend
