#include "passes/rewrites/nests/squares.h"

#include <absl/container/btree_map.h>

#include <algorithm>
#include <numeric>

#include "ir/plan/nest.h"
#include "passes/rewrites/products.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Op;
using ir::Value;

class Follower {
 public:
  Follower(const ir::Graph& graph, const ir::Target& target, const CodeLimits& limits)
      : graph_(graph),
        target_(target),
        limits_(limits),
        found_{std::vector<Shape>(graph.size()), std::vector<std::optional<Sink>>(graph.size())},
        parents_(graph.size()),
        escapes_(graph.size()) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  Squares follow() && {
    for (const Id output : graph_.outputs) escapes_[output] = true;
    for (Id id = 0; id < graph_.size(); ++id) visit(id);

    absl::btree_map<Id, std::vector<Id>> families;
    for (Id id = 0; id < graph_.size(); ++id) {
      if (is_framed(id) || found_.sinks[id]) families[family_of(id)].push_back(id);
    }
    for (const auto& [head, members] : families) {
      if (suits_nests(members)) continue;
      for (const Id id : members) found_.sinks[id].reset();
    }
    return std::move(found_);
  }

 private:
  bool is_framed(Id id) const { return ir::rank(found_.frames[id]) > 0; }

  // Values that share a square are stored, or not, together.
  Id family_of(Id id) {
    while (parents_[id] != id) id = parents_[id] = parents_[parents_[id]];
    return id;
  }

  void visit(Id id) {
    const Value& value = graph_[id];
    ir::Ids framed;
    for (const Id operand : value.operands) {
      if (is_framed(operand)) framed.push_back(operand);
    }
    if (framed.empty()) {
      if (value.op == Op::matmul && ir::is_float(value.dtype) &&
          is_square(value, graph_[value.operands[0]].shape[2], target_)) {
        found_.frames[id] = value.shape;
      }
      return;
    }
    found_.frames[id] = frame_of(value, framed);
    if (framed.size() == 1) found_.sinks[id] = sink_of(value, framed[0]);
    for (const Id operand : framed) {
      if (is_framed(id) || found_.sinks[id]) {
        parents_[family_of(operand)] = family_of(id);
      } else {
        escapes_[operand] = true;
      }
    }
  }

  Shape frame_of(const Value& value, const ir::Ids& framed) const {
    const Shape& frame = found_.frames[framed[0]];
    if (transposes(value, frame[1], frame[2])) return {frame[0], frame[2], frame[1]};
    const bool keeps_order = value.op == Op::reshape || ir::is_elementwise(value.op);
    const auto agrees = [&](Id other) { return found_.frames[other] == frame; };
    return keeps_order && std::ranges::all_of(framed, agrees) ? frame : Shape{};
  }

  std::optional<Sink> sink_of(const Value& value, Id square) const {
    const Shape& frame = found_.frames[square];
    const Shape& shape = graph_[square].shape;
    if (value.op == Op::matmul) {
      const int operand = value.operands[0] == square ? 0 : 1;
      const bool fits = ir::is_float(value.dtype) && value.shape[2 - operand] <= kWidestNest;
      if (fits && shape == frame) return Sink{operand, operand == 1};
    } else if (value.op == Op::reduce && shape[-1] == frame[2]) {
      const auto sums = [&](int dim) {
        return ir::contains(value.as<ir::Reduce>().dims, ir::rank(shape) + dim);
      };
      if (sums(-1)) return Sink{0, false};
      if (sums(-2) && shape[-2] == frame[1]) return Sink{0, true};
    }
    return std::nullopt;
  }

  // Each nest is taken to need all of the family's products and maps.
  bool suits_nests(const std::vector<Id>& members) const {
    NestedSquare square;
    std::vector<ir::NestFactor> products;
    int64_t work = 0;
    for (const Id id : members) {
      const Value& value = graph_[id];
      if (value.op == Op::matmul) square.is_narrow &= ir::is_half(graph_[value.operands[0]].dtype);
      if (!is_framed(id)) continue;
      if (escapes_[id]) return false;
      work += ir::info(value.op).work;
      if (value.op != Op::matmul) continue;
      const Value& factor = graph_[value.operands[0]];
      products.push_back({factor.dtype, factor.shape[2]});
      square.elements = value.numel();
      square.dtype = value.dtype;
      square.inner = std::max(square.inner, factor.shape[2]);
    }
    if (products.size() > ir::kMostSquares || work > limits_.work_in_root) return false;

    for (const Id id : members) {
      if (!found_.sinks[id]) continue;
      const auto [operand, sweeps_rows] = *found_.sinks[id];
      const Value& value = graph_[id];
      const Shape& frame = found_.frames[value.operands[operand]];
      const int64_t blocks = frame[0] * ir::ceil_div(frame[sweeps_rows ? 2 : 1], ir::kNestTile);
      ++square.nests;
      square.fewest_blocks = std::min(square.fewest_blocks, blocks);
      ir::NestFactors factors{products, {}};
      if (value.op == Op::matmul) {
        factors.of_terms.push_back({graph_[value.operands[0]].dtype, value.shape[2 - operand]});
      }
      if (target_.is_gpu() && ir::nest_step(factors, target_) == 0) return false;
    }
    return nests_pay(square, target_);
  }

  const ir::Graph& graph_;
  const ir::Target& target_;
  const CodeLimits& limits_;
  Squares found_;
  std::vector<Id> parents_;    // Of a union-find.
  std::vector<bool> escapes_;  // Something that is no map or sink needs the value.
};

}  // namespace

Squares follow_squares(const ir::Graph& graph, const ir::Target& target, const CodeLimits& limits) {
  return Follower(graph, target, limits).follow();
}

}  // namespace lazyfuse::passes
