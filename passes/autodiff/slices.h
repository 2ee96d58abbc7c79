// The cotangent of a tensor that is taken apart, as by `split` or a loop over `x(t)`. Padding each
// piece to the whole and adding them would be quadratic, so the pieces are concatenated.
#pragma once

#include <vector>

#include "ir/record/tape.h"

namespace lazyfuse::passes {

// Fewer are padded and added, which fuses better.
inline constexpr int kFewestBandsToJoin = 8;

// A slice that takes consecutive positions along one dim, and all of the others.
bool is_band(const ir::expr::Step& step);

struct Band {
  explicit Band(const ir::expr::Pullback& at);

  int dim = 0;
  int64_t start = 0;
  ir::expr::Expr cotangent;
};

// Cotangents like `whole`, whose sum is that of the bands. There is one unless some bands overlap.
ir::expr::Exprs join_bands(std::vector<Band> bands, const ir::expr::Expr& whole);

}  // namespace lazyfuse::passes
