#include "frontend/inspect/listing.h"

#include <algorithm>
#include <mutex>

#include "frontend/record.h"
#include "ir/expr.h"

namespace lazyfuse::inspect {
namespace {

using ir::Id;
using ir::Op;

// A graph has no value for an identity that keeps the shape.
const ir::Node* behind_identities(const ir::Node* node) {
  while (node->op == Op::identity && !node->storage && node->shape == node->operands[0]->shape) {
    node = node->operands[0].get();
  }
  return node;
}

}  // namespace

// A key holds no source lines, so this follows the graph and the nodes side by side.
ir::Listing listing_of(const frontend::Pending& pending) {
  ir::Listing listing{frontend::decode(pending.key),
                      {pending.scalars.begin(), pending.scalars.end()}};
  const ir::Graph& graph = listing.graph;
  listing.sources.resize(graph.size());
  std::vector<const ir::Node*> nodes(graph.size());

  const std::scoped_lock lock(ir::graph_mutex());
  for (size_t i = 0; i < graph.outputs.size(); ++i)
    nodes[graph.outputs[i]] = pending.outputs[i].get();
  for (Id id = graph.size() - 1; id >= 0; --id) {
    if (nodes[id] == nullptr) continue;
    const ir::Node& node = *behind_identities(nodes[id]);
    listing.sources[id] = {node.where.file_name(), static_cast<int>(node.where.line())};
    if (node.storage) continue;  // An input, or what another thread has evaluated meanwhile.
    for (size_t i = 0; i < node.operands.size(); ++i) {
      nodes[graph[id].operands[i]] = node.operands[i].get();
    }
  }
  return listing;
}

ir::Listing listing_of(const std::vector<Tensor>& tensors) {
  std::vector<ir::NodeRef> nodes(tensors.size());
  std::ranges::transform(tensors, nodes.begin(), frontend::node_of);
  std::unique_lock lock(ir::graph_mutex());
  const frontend::Pending pending = frontend::collect(nodes, frontend::Companions::include);
  lock.unlock();
  return listing_of(pending);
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
    if (value.op == Op::scalar) node->value = listing.scalars[value.attributes[0]];
    for (const Id operand : value.operands) node->operands.push_back(nodes[operand]);
    nodes.push_back(std::move(node));
  }
  return nodes;
}

}  // namespace lazyfuse::inspect
