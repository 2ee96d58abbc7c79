#include "frontend/eval/capture.h"

#include <algorithm>
#include <map>

#include "frontend/record.h"
#include "ir/record/loop.h"

namespace lazyfuse::frontend {

using ir::Id;
using ir::Op;

namespace {

// Which results of a loop need no stack: the carries that it keeps, if only scans read them, as
// sequences. That is how a gradient records them.
std::vector<bool> listed_results(const ir::Listing& listing, Id loop) {
  const ir::Graph& graph = listing.graph;
  const ir::Listing& body = listing.body_of(graph[loop]);
  std::vector<bool> is_listed;
  for (const Id output : body.graph.outputs) {
    const ir::Value& each = body.graph[output];
    is_listed.push_back(body.is_stacked(static_cast<int>(is_listed.size())) &&
                        each.op == Op::input && each.as<ir::Numbered>().number < body.carries);
  }
  if (std::ranges::count(is_listed, true) == 0) return is_listed;

  const auto needs_stack = [&](Id id) {
    if (graph[id].op != Op::result || graph[id].operands[0] != loop) return;
    is_listed[graph[id].as<ir::Numbered>().number] = false;
  };
  std::ranges::for_each(graph.outputs, needs_stack);
  for (const ir::Value& user : graph.values) {
    for (int i = 0; i < std::ssize(user.operands); ++i) {
      if (user.op != Op::loop || !listing.body_of(user).is_sequence(i))
        needs_stack(user.operands[i]);
    }
  }
  return is_listed;
}

const char* transform_of(ir::Loop::Kind kind) {
  if (kind == ir::Loop::Kind::call) return "checkpoint";
  return kind == ir::Loop::Kind::scan ? "scan" : "while_loop";
}

ir::expr::Function record_body(const ir::Listing& body, Device device) {
  using ir::expr::Scope;
  ir::expr::Function function{std::make_shared<Scope>(
      transform_of(body.form.kind), std::source_location(), Scope::Keeps::values)};
  const Scope::Entered inside(function.scope.get());
  const std::vector<ir::NodeRef> nodes = record(body, device, [&](Id id) {
    const ir::Value& like = body.graph[id];
    function.parameters.push_back(function.scope->parameter(like.dtype, like.shape, device));
    return function.parameters.back().node;
  });
  for (const Id output : body.graph.outputs) function.results.push_back({nodes[output]});
  return function;
}

ir::expr::Exprs record_results(const ir::Listing& listing, Id id,
                               const std::vector<ir::NodeRef>& nodes, Device device) {
  const ir::Value& value = listing.graph[id];
  const ir::Listing& body = listing.body_of(value);
  ir::expr::Exprs operands;
  for (const Id operand : value.operands) operands.push_back({nodes[operand]});
  ir::Loop loop{body.form, body.carries, body.sequences, record_body(body, device),
                listed_results(listing, id)};
  return record_loop(std::make_shared<const ir::Loop>(std::move(loop)), operands);
}

}  // namespace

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
  std::vector<ir::NodeRef> nodes(listing.graph.size());
  std::map<Id, ir::expr::Exprs> results;  // Of each loop.
  for (Id id = 0; id < listing.graph.size(); ++id) {
    const ir::Value& value = listing.graph[id];
    if (value.op == Op::loop) {
      results[id] = record_results(listing, id, nodes, device);
    } else if (value.op == Op::result) {
      nodes[id] = results.at(value.operands[0])[value.as<ir::Numbered>().number].node;
    } else {
      nodes[id] = value.op == Op::input ? input(id) : record_primitive(listing, id, nodes, device);
    }
  }
  return nodes;
}

ir::NodeRef record_primitive(const ir::Listing& listing, Id id,
                             const std::vector<ir::NodeRef>& nodes, Device device) {
  const ir::Value& value = listing.graph[id];
  ir::NodeRef node = ir::expr::make_node(value.op, value.dtype, value.shape, device);
  node->attributes = value.attributes;
  node->backward = value.backward;
  if (value.op == Op::scalar) node->value = listing.scalars[value.as<ir::Numbered>().number];
  for (const Id operand : value.operands) node->operands.push_back(nodes[operand]);
  return node;
}

}  // namespace lazyfuse::frontend
