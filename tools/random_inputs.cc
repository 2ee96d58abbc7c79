#include "tools/random_inputs.h"

#include <algorithm>

#include "frontend/eval/capture.h"
#include "frontend/record.h"
#include "lazyfuse/creation.h"
#include "lazyfuse/elementwise.h"
#include "lazyfuse/random.h"
#include "lazyfuse/runtime.h"
#include "lazyfuse/trees.h"

namespace lazyfuse::tools {
namespace {

using ir::Id;
using ir::Op;

// The extent that an op indexes with this operand, or 0.
int64_t extent_indexed(const ir::Graph& graph, const ir::Value& value, size_t operand) {
  if (value.op == Op::check_index) return value.as<ir::Bounds>().extent;
  if (value.op == Op::gather && operand == 1)
    return graph[value.operands[0]].shape[value.as<ir::Along>().dim];
  return value.op == Op::scatter && operand == 1 ? value.shape[1] : 0;
}

bool needs_positive(Op op) {
  return op == Op::sqrt || op == Op::pow || op == Op::log || op == Op::log2 || op == Op::log10 ||
         op == Op::log1p;
}

bool keeps_positive(Op op) {
  return ir::is_movement(op) || op == Op::gather || op == Op::cast || op == Op::add ||
         op == Op::mul || op == Op::div;
}

}  // namespace

RandomInputs::RandomInputs(const ir::Listing& listing, uint64_t seed)
    : listing_(listing),
      seed_(seed),
      limits_(listing.graph.size()),
      must_be_positive_(listing.graph.size()),
      drawn_(listing.graph.size()) {
  const ir::Graph& graph = listing.graph;
  for (Id id = graph.size() - 1; id >= 0; --id) {
    const ir::Value& value = graph[id];
    const bool positive =
        needs_positive(value.op) || (must_be_positive_[id] && keeps_positive(value.op));
    for (size_t i = 0; i < value.operands.size(); ++i) {
      const Id operand = value.operands[i];
      if (positive) must_be_positive_[operand] = true;
      const int64_t own = extent_indexed(graph, value, i);
      add_limit(operand, own > 0 ? own : limits_[id]);
    }
    if (value.op == Op::loop) follow_body(value);
  }
}

void RandomInputs::add_limit(Id id, int64_t limit) {
  if (limit == 0 || !ir::is_integer(listing_.graph[id].dtype)) return;
  limits_[id] = limits_[id] == 0 ? limit : std::min(limits_[id], limit);
}

// Each operand needs what the body needs of its input.
void RandomInputs::follow_body(const ir::Value& loop) {
  const RandomInputs body(listing_.body_of(loop), seed_);
  const ir::Graph& graph = body.listing_.graph;
  for (Id id = 0; id < graph.size(); ++id) {
    if (graph[id].op != Op::input) continue;
    const Id operand = loop.operands[graph[id].as<ir::Numbered>().number];
    if (body.must_be_positive_[id]) must_be_positive_[operand] = true;
    add_limit(operand, body.limits_[id]);
  }
}

Tensor RandomInputs::draw(Id input) const {
  const ir::Value& value = listing_.graph[input];
  Generator generator(seed_ * listing_.graph.size() + input);
  const RandomOptions options{.dtype = value.dtype, .generator = &generator};
  if (ir::is_float(value.dtype)) {
    return must_be_positive_[input] ? rand(value.shape, options) : randn(value.shape, options);
  }
  const ir::Bits highest = std::min<ir::Bits>(ir::highest(value.dtype), INT64_MAX - 1);
  const int64_t limit = std::min<int64_t>(limits_[input] > 0 ? limits_[input] : 100, highest + 1);
  return randint(0, limit, value.shape, {.generator = &generator}).to(value.dtype);
}

Tensor RandomInputs::evaluated(Id input) {
  const Tensor tensor = drawn_[input].defined() ? drawn_[input] : draw(input);
  eval(tensor);
  if (!listing_.graph[input].dead) drawn_[input] = tensor;
  return tensor;
}

std::vector<Tensor> RandomInputs::all() {
  std::vector<Tensor> tensors;
  for (Id id = 0; id < listing_.graph.size(); ++id) {
    if (listing_.graph[id].op == Op::input) tensors.push_back(evaluated(id));
  }
  return tensors;
}

std::vector<Tensor> RandomInputs::record(const std::vector<Id>& outputs) {
  const auto input = [&](Id id) -> ir::NodeRef { return frontend::node_of(evaluated(id)); };
  const std::vector<ir::NodeRef> nodes = frontend::record(listing_, default_device(), input);
  std::vector<Tensor> tensors;
  tensors.reserve(outputs.size());
  for (const Id id : outputs) tensors.push_back(frontend::wrap(nodes[id]));
  return tensors;
}

}  // namespace lazyfuse::tools
