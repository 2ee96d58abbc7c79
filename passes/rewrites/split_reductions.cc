#include "passes/rewrites/split_reductions.h"

#include "ir/index/access.h"
#include "passes/cost_model.h"
#include "passes/rewrite.h"

namespace lazyfuse::passes {

using ir::Id;
using ir::Op;

void split_reductions(ir::Plan& plan, const ir::Target& target) {
  if (!contains(plan.graph, Op::reduce)) return;
  rewrite(plan, [&](GraphBuilder& graph, Id id, ir::Value value) {
    // A map kernel already spreads a reduction of everything over its blocks.
    if (value.op != Op::reduce || value.numel() == 1) return graph.add(value);
    const ir::Rows rows(plan.graph, id);
    const int64_t count = parts_for(rows, target);
    if (count < 2) return graph.add(value);

    const Id parts =
        graph.add(Op::reduce_parts, value, {count, rows.results}, value.operands, value.attributes);
    const Id whole =
        graph.infer(Op::reduce, value, {parts}, ir::Reduce{value.combine(), ir::only(0)});
    return graph.add(Op::reshape, value, value.shape, {whole});
  });
}

}  // namespace lazyfuse::passes
