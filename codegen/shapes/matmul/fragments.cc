#include "codegen/shapes/matmul/fragments.h"

namespace lazyfuse::codegen {

using ir::Code;

Fragments::Fragments(const Factor& factor, int depth, int slabs, bool may_use_vectors)
    : factor_(factor),
      b_(factor.writer->builder),
      type_{factor.dtype, kVectorBytes / static_cast<int>(element_size(factor.dtype))},
      lines_(factor.along_inner ? factor.side : depth),
      // An odd number of vectors, so that the 8 rows of a matrix lie in different banks.
      pitch_((factor.along_inner ? depth : factor.side) + type_.lanes),
      array_(b_.shared_array(type_.dtype, int64_t{slabs} * lines_ * pitch_)),
      // A GPU transposes only 16-bit cells, which for bytes are two neighbouring rows or columns.
      is_paired_(!factor.along_inner && element_size(type_.dtype) == 1),
      loader_(factor, depth, may_use_vectors ? type_.lanes : 1) {}

void Fragments::stash(Val start, Val slab) {
  loader_.unload(start, [&](Val outer, Val inner, Val values) {
    // Of every four lines, two go to one matrix and two to the next. See unpair().
    if (is_paired_) inner = (inner & ~14) | ((inner & 2) << 2) | ((inner & 12) >> 1);
    b_.store(array_, position(slab, outer, inner), values, true);
  });
}

std::vector<Val> Fragments::read(Val slab, Val first, int bands, int step) const {
  const Val in_warp = b_.thread() & (ir::kWarpSize - 1);
  const Val row = in_warp & 7;
  const Val outer_half = (in_warp >> (factor_.is_left ? 3 : 4)) & 1;
  const Val inner_half = (in_warp >> (factor_.is_left ? 4 : 3)) & 1;
  const Val outer = first + outer_half * 8;
  const Val inner = inner_half * type_.lanes;
  Val start =
      factor_.along_inner ? position(slab, outer + row, inner) : position(slab, outer, inner + row);
  if (is_paired_) start = position(slab, first, in_warp);

  const Code code = factor_.along_inner ? Code::load_matrices : Code::load_transposed;
  std::vector<Val> fragments;
  for (int band = 0; band < bands; ++band) {
    const Val at = start + offset(band * kBand, step * 2 * type_.lanes);
    const Val loaded = b_.emit({code, type_, {at.reg}, static_cast<uint64_t>(array_)});
    fragments.push_back(is_paired_ ? unpair(loaded) : loaded);
  }
  return fragments;
}

Val Fragments::read_run(Val outer, int shift, Val inner) const {
  const Val start = position(b_.number(0), outer, inner);
  if (factor_.along_inner) return b_.load(array_, start + offset(shift, 0), type_.lanes, true);
  std::vector<Val> scalars(type_.lanes);
  for (int k = 0; k < type_.lanes; ++k) scalars[k] = b_.load(array_, start + offset(shift, k));
  return b_.pack(scalars);
}

int Fragments::offset(int outer, int inner) const {
  return factor_.along_inner ? outer * pitch_ + inner : inner * pitch_ + outer;
}

// LLVM folds a constant into an address only if the sum is as wide as the address.
Val Fragments::position(Val slab, Val outer, Val inner) const {
  return cast(slab * (lines_ * pitch_) + outer * offset(1, 0) + inner * offset(0, 1), int64);
}

// Each 8 bytes alternate between an even and an odd row or column, along 4 of the inner dim. The
// even ones become the band's first eight.
Val Fragments::unpair(Val loaded) const {
  std::vector<Val> bytes;
  for (int word = 0; word < 4; ++word) {
    const int outer_half = factor_.is_left ? word % 2 : word / 2;
    const int inner_half = factor_.is_left ? word / 2 : word % 2;
    for (int k = 0; k < 4; ++k) {
      bytes.push_back(extract(loaded, 8 * inner_half + 2 * k + outer_half));
    }
  }
  return b_.pack(bytes);
}

void multiply_bands(Val rows, std::span<const Val> columns, std::span<const Val> sums) {
  Builder& b = *rows.builder;
  const int lanes = rows.lanes() / 2;
  for (int n = 0; n < 2 * std::ssize(columns); ++n) {
    const Val eight = extract(columns[n / 2], n % 2 * lanes, lanes);
    const Val so_far = b.read(sums[n]);
    b.assign(sums[n], b.emit({Code::mma, so_far.type, {rows.reg, eight.reg, so_far.reg}}));
  }
}

}  // namespace lazyfuse::codegen
