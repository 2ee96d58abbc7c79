// A CPU's scatter into few bins is one task, in which each value waits for the last one of its bin.
// Here each part of the values has a task, and neighbours in it have bins of their own.
#include "passes/cost_model.h"
#include "passes/rewrites/formula.h"
#include "passes/rewrites/scatters/methods.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Op;

constexpr int64_t kParts = 16;
constexpr int64_t kWays = 4;  // Neighbours that share no bin.
constexpr int64_t kCopies = kParts * kWays;

}  // namespace

bool is_better_in_parts(const ir::Value& scatter, const ir::Value& values) {
  constexpr int64_t kValuesInBin = 8;
  return scatter.combine() == Op::add && scatters_serially(values) &&
         values.shape[1] >= kValuesInBin * kCopies * scatter.shape[1];
}

Id sum_in_parts(GraphBuilder& graph, const ir::Value& scatter) {
  Formula f(graph, scatter);
  const auto reshaped = [&](Id id, const Shape& shape) {
    return f.add(Op::reshape, graph[id].dtype, shape, {id});
  };
  const auto scattered = [&](Id base, Id positions, Id values) {
    if (graph[values].dtype != scatter.dtype) values = f.cast(values, scatter.dtype);
    return f.infer(Op::scatter, {base, positions, values}, scatter.attributes);
  };
  const int64_t outer = scatter.shape[0];
  const int64_t bins = scatter.shape[1];
  const int64_t inner = scatter.shape[2];
  const auto stretch = [&](int operand, int64_t start, int64_t length) {
    Id all = scatter.operands[operand];
    // A kernel must see that its values are widened, and they are smaller to store before that.
    if (operand == 2 && graph[all].op == Op::cast) all = graph[all].operands[0];
    return f.add(Op::slice, graph[all].dtype, {outer, length, inner}, {all},
                 ir::Slicing{{0, start, 0}, {1, 1, 1}});
  };
  const int64_t count = graph[scatter.operands[2]].shape[1];
  const int64_t even = count / kCopies * kCopies;
  const auto in_parts = [&](int operand) {
    return reshaped(stretch(operand, 0, even), {outer * kParts, even / kCopies, kWays * inner});
  };

  // Unlike 0, and unlike a reduction, -0 and a scatter keep a sum of -0.
  const Id zeros =
      f.add(Op::literal, scatter.dtype, {outer * kParts, bins, kWays * inner}, {}, ir::Literal{0});
  const Id parts = scattered(f.infer(Op::neg, {zeros}), in_parts(1), in_parts(2));
  const Id copies = f.infer(Op::permute, {reshaped(parts, {outer, kParts, bins, kWays, inner})},
                            ir::Permutation{{0, 1, 3, 2, 4}});
  const Shape rows{outer, kCopies, bins * inner};
  const Id first_row =
      f.add(Op::literal, graph[scatter.operands[1]].dtype, rows, {}, ir::Literal{0});
  const Id base = reshaped(scatter.operands[0], {outer, 1, bins * inner});
  const Id total = reshaped(scattered(base, first_row, reshaped(copies, rows)), scatter.shape);
  if (even == count) return total;
  return scattered(total, stretch(1, even, count - even), stretch(2, even, count - even));
}

}  // namespace lazyfuse::passes
