#include "ir/record/order.h"

#include <algorithm>
#include <bit>

namespace lazyfuse::ir {

Lines::Lines(const Shape& shape, int dim) : length(shape[dim]) {
  for (int other = 0; other < rank(shape); ++other) {
    if (other != dim) (other < dim ? outer : inner) *= shape[other];
  }
}

Scan Scan::of(const Operation& scan) {
  const auto dims = static_cast<uint64_t>(scan.attributes[1]);
  return {scan.combine(), std::countr_zero(dims), scan.attributes[2] != 0, scan.attributes[3]};
}

Shape Scan::attributes() const {
  return {static_cast<int>(combine), expr::only(dim), reversed ? 1 : 0, tile};
}

Runs Runs::of(const Operation& sort) {
  return {sort.dim(), sort.attributes[1], sort.attributes[2]};
}

Shape Runs::result_shape(Shape keys) const {
  keys[dim] = keys[dim] / length * kept + std::min(keys[dim] % length, kept);
  return keys;
}

bool Runs::is_sifted() const {
  // Each group holds a key, and one block does not stream a run that many could share.
  return kept <= kSieveGroups / 2 && length >= int64_t{kSieveGroups} * 2 && length <= 65536;
}

int64_t Runs::slots() const {
  if (!is_sifted()) return length;
  return std::min(length, kept * round_up(ceil_div(length, kSieveGroups), kWidestSieveVector));
}

int64_t most_sort_slots(const Target& target) {
  constexpr int64_t kSlotBytes = 24;  // Two copies of a key of 64 bits and a position of 32.
  constexpr int64_t kOtherBytes = 8192;
  if (!target.is_gpu()) return 4096;
  return static_cast<int64_t>(
      std::bit_floor<uint64_t>((target.shared_bytes - kOtherBytes) / kSlotBytes));
}

namespace expr {

Expr scan(Op combine, const Expr& x, int dim, bool reversed) {
  const Expr wide = widen(x);
  const Scan whole{combine, dim, reversed, std::max<int64_t>(x->shape[dim], 1)};
  return cast(record(Op::scan, wide->dtype, x->shape, {&wide}, whole.attributes()), x->dtype);
}

Expr argsort(const Expr& keys, int64_t k, int dim) {
  const Runs whole{dim < 0 ? dim + keys.ndim() : dim, std::max<int64_t>(keys->shape[dim], 1), k};
  return record(Op::argsort, int64, whole.result_shape(keys->shape), {&keys}, whole.attributes());
}

}  // namespace expr
}  // namespace lazyfuse::ir
