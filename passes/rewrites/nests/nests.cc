#include "passes/rewrites/nests/nests.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "passes/rewrites/formula.h"
#include "passes/rewrites/nests/squares.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Op;
using ir::Value;

class Nest : Formula {
 public:
  // `names` has the new graph's value for each earlier one of the old.
  Nest(GraphBuilder& graph, const Value& sink, const ir::Graph& old,
       const std::vector<Shape>& frames, const std::vector<Id>& names)
      : Formula(graph, sink), sink_(sink), old_(old), frames_(frames), names_(names) {}

  Id write(Sink how) {
    const Id square = sink_.operands[how.operand];
    const Id terms = framed(square, how.sweeps_rows);
    const Shape shape = graph_[terms].shape;
    const Shape tiles{shape[0], ir::ceil_div(shape[1], ir::kNestTile),
                      ir::ceil_div(shape[2], ir::kNestTile)};
    const Id all = add(Op::literal, bool_, tiles, {}, ir::Literal{1});
    if (sink_.op == Op::matmul) {
      const Id factor = turned(names_[sink_.operands[1 - how.operand]], how.sweeps_rows);
      return turned(infer(Op::nest, {terms, factor, all}, ir::Combining{Op::add}), how.sweeps_rows);
    }
    Shape swept = old_[square].shape;
    swept[how.sweeps_rows ? -2 : -1] = 1;
    const Id nest = infer(Op::nest, {terms, all}, ir::Combining{sink_.combine()});
    const Id results = add(Op::reshape, sink_.dtype, swept, {nest});
    return swept == sink_.shape ? results : infer(Op::reduce, {results}, sink_.attributes);
  }

 private:
  Id turned(Id matrices, bool is_transposed) {
    return is_transposed ? transposed(graph_, matrices) : matrices;
  }

  // A value of the old graph in the shape of its frame, or of the transpose of that.
  Id framed(Id id, bool is_transposed) {
    const auto known = framed_.find({id, is_transposed});
    if (known != framed_.end()) return known->second;
    const Id result = frame(id, is_transposed);
    return framed_[{id, is_transposed}] = result;
  }

  Id frame(Id id, bool is_transposed) {
    Value value = old_[id];
    if (value.op == Op::reshape) return framed(value.operands[0], is_transposed);
    if (value.op == Op::permute) return framed(value.operands[0], !is_transposed);
    if (value.op == Op::matmul) {
      for (Id& factor : value.operands) factor = turned(names_[factor], is_transposed);
      if (is_transposed) std::swap(value.operands[0], value.operands[1]);
      return graph_.infer(Op::tile_product, value, value.operands, value.attributes);
    }
    value.shape = frames_[id];
    if (is_transposed) std::swap(value.shape[1], value.shape[2]);
    for (Id& operand : value.operands) {
      if (ir::rank(frames_[operand]) > 0) {
        operand = framed(operand, is_transposed);
      } else if (ir::rank(old_[operand].shape) == 0) {
        operand = names_[operand];
      } else {
        operand = turned(graph_.add(Op::reshape, old_[operand], frames_[id], {names_[operand]}),
                         is_transposed);
      }
    }
    return graph_.add(value);
  }

  const Value& sink_;
  const ir::Graph& old_;
  const std::vector<Shape>& frames_;
  const std::vector<Id>& names_;
  absl::flat_hash_map<std::pair<Id, bool>, Id> framed_;
};

}  // namespace

void form_nests(ir::Plan& plan, const ir::Target& target, const CodeLimits& limits) {
  if (!contains(plan.graph, Op::matmul)) return;
  const ir::Graph& old = plan.graph;
  const Squares squares = follow_squares(old, target, limits);
  if (std::ranges::none_of(squares.sinks, &std::optional<Sink>::has_value)) return;
  std::vector<Id> names;
  rewrite(plan, [&](GraphBuilder& graph, Id id, const Value& value) {
    const std::optional<Sink>& sink = squares.sinks[id];
    return names.emplace_back(sink ? Nest(graph, old[id], old, squares.frames, names).write(*sink)
                                   : graph.add(value));
  });
}

}  // namespace lazyfuse::passes
