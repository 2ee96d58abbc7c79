#include "tools/trial.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>

#include "frontend/eval/capture.h"
#include "frontend/inspect/wording.h"
#include "frontend/record.h"
#include "lazyfuse/runtime.h"
#include "lazyfuse/trees.h"
#include "lazyfuse/views.h"

namespace lazyfuse::tools {
namespace {

using ir::Id;
using ir::Op;
using Tensors = std::vector<Tensor>;

constexpr int64_t kMostWhileSteps = 10'000;

[[noreturn]] void refuse(const ir::SourceLine& source, const auto&... cause) {
  throw ArgumentError(absl::StrCat(inspect::long_text(source), ": on random inputs, ", cause...,
                                   ", so it cannot be run"));
}

void require_safe(const ir::Value& scatter, const Tensor& tensor, const ir::SourceLine& source) {
  const Shape& shape = tensor.shape();
  std::vector<bool> taken(scatter.combine() == Op::identity ? scatter.numel() : 0);
  const std::vector<int64_t> positions = tensor.to_vector<int64_t>();
  for (int64_t i = 0; i < std::ssize(positions); ++i) {
    const int64_t position = positions[i];
    if (position < -1 || position >= scatter.shape[1]) {
      refuse(source, "this scatter's positions reach ", position);
    }
    if (position == -1 || taken.empty()) continue;
    const int64_t outer = i / (shape[1] * shape[2]);
    auto place = taken[(outer * scatter.shape[1] + position) * shape[2] + i % shape[2]];
    if (place) refuse(source, "this scatter's positions repeat");
    place = true;
  }
}

Tensors write_out(const ir::Listing& body, const Tensors& operands, const ir::SourceLine& source) {
  const auto [kind, steps, reversed] = body.form;
  const bool is_while = kind == ir::Loop::Kind::while_loop;
  Tensors arguments = operands;
  Tensors results(operands.begin(), operands.begin() + body.carries);
  std::vector<Tensors> stacks(body.graph.outputs.size());
  for (int64_t turn = 0; is_while ? arguments[0].item<bool>() : turn < steps; ++turn) {
    if (is_while && turn == kMostWhileSteps) {
      refuse(source, "this loop has not ended after ", kMostWhileSteps, " steps");
    }
    for (int i = body.carries; body.is_sequence(i); ++i) {
      arguments[i] = operands[i](reversed ? steps - 1 - turn : turn);
    }
    results = try_out(body, arguments);
    eval(results);
    std::copy_n(results.begin(), body.carries, arguments.begin());
    for (int i = 0; i < std::ssize(results); ++i) {
      if (body.is_stacked(i)) stacks[i].push_back(results[i]);
    }
  }
  for (int i = 0; i < std::ssize(results); ++i) {
    if (reversed) std::ranges::reverse(stacks[i]);
    if (body.is_stacked(i)) results[i] = stack(stacks[i]);
  }
  return results;
}

}  // namespace

Tensors try_out(const ir::Listing& listing, const Tensors& inputs) {
  const Device device = default_device();
  std::vector<ir::NodeRef> nodes(listing.graph.size());
  const auto tensors_of = [&](const auto& ids) {
    Tensors tensors;
    for (const Id id : ids) tensors.push_back(frontend::wrap(nodes[id]));
    return tensors;
  };
  std::map<Id, Tensors> results;  // Of each loop.
  for (Id id = 0; id < listing.graph.size(); ++id) {
    const ir::Value& value = listing.graph[id];
    if (value.op == Op::loop) {
      results[id] =
          write_out(listing.body_of(value), tensors_of(value.operands), listing.sources[id]);
    } else if (value.op == Op::input || value.op == Op::result) {
      const Tensors& from = value.op == Op::input ? inputs : results.at(value.operands[0]);
      nodes[id] = frontend::node_of(from[value.as<ir::Numbered>().number]);
    } else {
      nodes[id] = frontend::record_primitive(listing, id, nodes, device);
    }
    if (value.op == Op::scatter) {
      require_safe(value, tensors_of(value.operands)[1], listing.sources[id]);
    }
  }
  return tensors_of(listing.graph.outputs);
}

}  // namespace lazyfuse::tools
