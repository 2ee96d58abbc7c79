#include "ir/indexing.h"

namespace lazyfuse::ir::expr {

Expr gather(const Expr& x, int dim, const Expr& positions) {
  return record(Op::gather, x->dtype, positions->shape, {&x, &positions}, {dim});
}

}  // namespace lazyfuse::ir::expr
