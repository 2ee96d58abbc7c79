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
      const int64_t limit = own > 0 ? own : limits_[id];
      if (limit == 0 || !ir::is_integer(graph[operand].dtype)) continue;
      limits_[operand] = limits_[operand] == 0 ? limit : std::min(limits_[operand], limit);
    }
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

std::vector<Tensor> RandomInputs::record(const std::vector<Id>& outputs) {
  const auto input = [&](Id id) {
    const Tensor tensor = drawn_[id].defined() ? drawn_[id] : draw(id);
    eval(tensor);
    if (!listing_.graph[id].dead) drawn_[id] = tensor;
    return frontend::node_of(tensor);
  };
  const std::vector<ir::NodeRef> nodes = frontend::record(listing_, default_device(), input);
  std::vector<Tensor> tensors;
  tensors.reserve(outputs.size());
  for (const Id id : outputs) tensors.push_back(frontend::wrap(nodes[id]));
  return tensors;
}

}  // namespace lazyfuse::tools
