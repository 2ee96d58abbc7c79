// The rules of vmap: how one primitive does the work of a batch of others.
#pragma once

#include "ir/record/expr.h"

namespace lazyfuse::passes {

// One value for each item of a batch, stacked along dim 0; or one value that all items share.
struct Batched {
  ir::expr::Expr x;
  bool is_stacked = false;

  ir::expr::Expr stack(int64_t items) const;  // Repeats a shared one.
};
using Batcheds = absl::InlinedVector<Batched, 3>;

// The stacked results of the primitive `each`, of whose operands at least one is stacked.
ir::expr::Expr batch_primitive(const ir::Operation& each, const Batcheds& operands, int64_t items);

// A stack whose items, which are 0-d or have that shape already, are broadcast to `shape`.
ir::expr::Expr spread_items(const ir::expr::Expr& stack, const Shape& shape);

// `x` with one of its dims at another position.
ir::expr::Expr move_dim(const ir::expr::Expr& x, int from, int to);

}  // namespace lazyfuse::passes
