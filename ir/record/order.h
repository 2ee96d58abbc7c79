// The ops that depend on the order of the elements along one dim: scans and sorts. Like expr.h,
// the functions that record them check no arguments.
#pragma once

#include "ir/record/expr.h"
#include "ir/target.h"

namespace lazyfuse::ir {

// A tensor seen as `outer * inner` lines along one dim.
struct Lines {
  Lines(const Shape& shape, int dim);

  Shape shape() const { return {outer, length, inner}; }

  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
};

// The attributes of a scan.
struct Scan {
  Op combine = Op::add;
  int dim = 0;
  bool reversed = false;  // It starts at the end of each line,
  int64_t tile = 1;       // and anew after every so many elements.

  static Scan of(const Operation& scan);
  Shape attributes() const;
};

// The attributes of an argsort or a merge.
struct Runs {
  int dim = 0;
  int64_t length = 1;  // Of each run but a line's last, which may be shorter.
  int64_t kept = 1;    // Positions that a whole run gives.

  static Runs of(const Operation& sort);
  Shape attributes() const { return {dim, length, kept}; }
  Shape result_shape(Shape keys) const;

  // Whether a kernel first sifts each run, by dealing its keys into kSieveGroups groups. The
  // smallest keys all lie in the `kept` groups whose minima are least.
  bool is_sifted() const;
  int64_t slots() const;  // The most keys of one run that a block may have to sort.
};

inline constexpr int kSieveGroups = 256;
inline constexpr int kWidestSieveVector = 8;

int64_t most_sort_slots(const Target& target);

namespace expr {

// The running results of add, mul, min or max. A 16-bit float is widened, and rounded once.
Expr scan(Op combine, const Expr& x, int dim, bool reversed = false);

// The int64 positions of the `k` smallest unsigned keys along a dim, the last unless given, in
// order. Of equal keys, the lower position comes first.
Expr argsort(const Expr& keys, int64_t k, int dim = -1);

}  // namespace expr
}  // namespace lazyfuse::ir
