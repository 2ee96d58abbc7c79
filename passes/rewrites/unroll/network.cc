#include "passes/rewrites/unroll/network.h"

#include "passes/rewrites/formula.h"

namespace lazyfuse::passes {

using ir::Id;
using ir::Op;

// Batcher's odd-even merge sort. A key carries its position in its low bits, which breaks ties.
ir::Ids sort_by_network(GraphBuilder& graph, const ir::Value& argsort, const ir::Ids& keys) {
  constexpr int kPositionBits = 8;
  Formula formula(graph, argsort);
  const DType word = element_size(graph[keys[0]].dtype) < 4 ? int32 : int64;
  ir::Ids entries;
  for (const Id key : keys) {
    const Id shifted = formula.apply(Op::shift_left, formula.cast(key, word), kPositionBits);
    entries.push_back(formula.apply(Op::bit_or, shifted, std::ssize(entries)));
  }

  const size_t count = entries.size();
  for (size_t sorted = 1; sorted < count; sorted *= 2) {  // Runs of this length merge in pairs.
    for (size_t distance = sorted; distance > 0; distance /= 2) {
      for (size_t low = distance % sorted; low + distance < count; ++low) {
        const size_t high = low + distance;
        const bool is_lower = (low - distance % sorted) % (2 * distance) < distance;
        if (!is_lower || low / (2 * sorted) != high / (2 * sorted)) continue;
        const ir::Ids pair{entries[low], entries[high]};
        entries[low] = formula.infer(Op::min, pair);
        entries[high] = formula.infer(Op::max, pair);
      }
    }
  }

  for (Id& entry : entries) {
    entry = formula.cast(formula.apply(Op::bit_and, entry, (1 << kPositionBits) - 1), int64);
  }
  return entries;
}

}  // namespace lazyfuse::passes
