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

// The same for a tensor that is put together, by a chain of assignments to its slices. Its
// cotangent is the result's, with zeros where later ones wrote. Those are filled in only if needed.
class Overwritten {
 public:
  explicit Overwritten(ir::expr::Expr cotangent) : cotangent_(std::move(cotangent)) {}

  // Steps back over an Op::assign_slice, and gives the cotangent of the values that it wrote.
  ir::expr::Expr undo(const ir::expr::Step& assignment);
  ir::expr::Expr whole() const;

 private:
  ir::expr::Expr cotangent_;
  std::vector<ir::expr::Window> windows_;
  ir::Ints lowest_;  // These two bound all the windows.
  ir::Ints highest_;
};

}  // namespace lazyfuse::passes
