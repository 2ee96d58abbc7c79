// Integers combine to the same result in any order, so atomics may do it.
#include "passes/cost_model.h"
#include "passes/rewrites/formula.h"
#include "passes/rewrites/scatters/methods.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Op;
using ir::Value;

Id scatter_by_parts(GraphBuilder& graph, const Value& scatter, const Shape& shape) {
  const Id parts = graph.add(Op::scatter_parts, scatter, shape,
                             {scatter.operands[1], scatter.operands[2]}, scatter.attributes);
  const Id whole =
      graph.infer(Op::reduce, scatter, {parts}, ir::Reduce{scatter.combine(), ir::only(1)});
  const Id shaped = graph.add(Op::reshape, scatter, scatter.shape, {whole});
  return graph.infer(scatter.combine(), scatter, {scatter.operands[0], shaped});
}

}  // namespace

Id scatter_integers(GraphBuilder& graph, const Value& scatter, const ir::Target& target) {
  // Where all the bins do not fit a block, those of one item of a batch may.
  const int64_t groups = scatter.bytes() <= ir::kOwnBinBytes ? 1 : scatter.shape[0];
  const int64_t parts = parts_for(scatter, groups, graph[scatter.operands[1]].numel(), target);
  if (parts == 0 || groups * parts < 2) return graph.add(scatter);
  return scatter_by_parts(graph, scatter, {groups, parts, scatter.numel() / groups});
}

// Floats are in the order of their bits, once those of the negative ones are turned over.
Id extreme_of_bits(GraphBuilder& graph, const Value& scatter, const ir::Target& target) {
  Formula f(graph, scatter);
  const DType word = scatter.dtype == float64 ? int64 : int32;
  const Id highest = f.number(static_cast<int64_t>(ir::highest(word)), word);
  const auto turned = [&](Id bits) {
    const Id sign = f.apply(Op::shift_right, bits, ir::bit_width(word) - 1);
    return f.infer(Op::bit_xor, {bits, f.infer(Op::bit_and, {sign, highest})});
  };
  const Id winner = scatter.combine() == Op::max ? highest : f.infer(Op::bit_not, {highest});
  const auto key = [&](Id x) {
    return f.select(f.infer(Op::equal, {x, x}), turned(f.bitcast(x, word)), winner);
  };
  Value of_keys = scatter;
  of_keys.dtype = word;
  for (const int operand : {0, 2}) of_keys.operands[operand] = key(scatter.operands[operand]);
  return f.bitcast(turned(scatter_integers(graph, of_keys, target)), scatter.dtype);
}

}  // namespace lazyfuse::passes
