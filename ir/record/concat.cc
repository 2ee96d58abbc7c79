#include "ir/record/concat.h"

#include <absl/container/inlined_vector.h>
#include <absl/types/span.h>

#include <utility>

namespace lazyfuse::ir::expr {

Expr concat(std::vector<Expr> parts, int dim, void (*recorded)(const NodeRef&)) {
  const DType dtype = parts.front()->dtype;
  Shape shape = parts.front()->shape;
  while (parts.size() > 1) {
    std::vector<Expr> joined;
    for (size_t first = 0; first < parts.size(); first += kMaxConcat) {
      absl::InlinedVector<const Expr*, kMaxConcat> group;
      shape[dim] = 0;
      for (const Expr& part : absl::MakeConstSpan(parts).subspan(first, kMaxConcat)) {
        group.push_back(&part);
        shape[dim] += part->shape[dim];
      }
      joined.push_back(group.size() == 1 ? parts[first]
                                         : record(Op::concat, dtype, shape, group, {dim}));
      recorded(joined.back().node);
    }
    parts = std::move(joined);
  }
  return parts.front();
}

}  // namespace lazyfuse::ir::expr
