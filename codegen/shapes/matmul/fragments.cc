#include "codegen/shapes/matmul/fragments.h"

namespace lazyfuse::codegen {

using ir::Code;
using ir::kPanelWidth;

Fragments::Fragments(const Job& job, const Factor& factor, const SlabLayout& layout,
                     const Fragments* transpose)
    : factor_(factor),
      b_(factor.writer->builder),
      type_{factor.dtype, kVectorBytes / static_cast<int>(element_size(factor.dtype))},
      in_panels_(layout.in_panels),
      may_copy_(job.target.has_direct_copies()),
      lines_(factor.along_inner ? factor.side : layout.depth) {
  const int width = factor.along_inner ? layout.depth : factor.side;
  // An odd number of vectors, so that the 8 rows of a matrix lie in different banks.
  pitch_ = in_panels_ ? kPanelWidth : width + type_.lanes;
  slab_size_ = lines_ * (in_panels_ ? width : pitch_);
  if (transpose != nullptr) {
    array_ = transpose->array_;
    return;
  }
  array_ = b_.shared_array(type_.dtype, int64_t{layout.slabs} * slab_size_);
  if (const auto source = in_panels_ ? PanelLoader::source_of(job, factor) : std::nullopt) {
    engine_.emplace(factor, *source, array_, layout.depth, layout.slabs);
    return;
  }
  loader_.emplace(factor, layout.depth, layout.may_use_vectors ? type_.lanes : 1,
                  in_panels_ ? kPanelWidth : width);
}

void Fragments::request(Val start, Val slab) const {
  if (engine_) engine_->request(start, slab);
}

void Fragments::wait(Val slab) const {
  if (engine_) engine_->wait(slab);
}

void Fragments::fetch(Val start, Val slab) {
  if (!loader_) return;
  loader_->fetch(start);
  if (!may_copy_ || !loader_->only_copies()) return;
  loader_->hand_over_copies(start, [&](const Spot& spot, Val copy) {
    b_.async_copy(array_, position(slab, spot), copy);
  });
}

void Fragments::stash(Val start, Val slab) {
  if (!loader_ || (may_copy_ && loader_->only_copies())) return;
  loader_->unload(start, [&](const Spot& spot, Val values) {
    b_.store(array_, position(slab, spot), values, true);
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
  if (is_paired()) start = position(slab, first, in_warp);

  const Code code = factor_.along_inner ? Code::load_matrices : Code::load_transposed;
  std::vector<Val> fragments;
  for (int band = 0; band < bands; ++band) {
    const Val at = start + offset(band * kBand, step * 2 * type_.lanes);
    const Val loaded = b_.emit({code, type_, {at.reg}, static_cast<uint64_t>(array_)});
    fragments.push_back(is_paired() ? unpair(loaded) : loaded);
  }
  return fragments;
}

Val Fragments::panels(Val slab, Val first, int step) const {
  const int panel = lines_ * kPanelWidth;
  const int inner = step * kBand;
  const Val start = slab * slab_size_ + first * (factor_.along_inner ? kPanelWidth : lines_);
  const int shift =
      factor_.along_inner ? inner / kPanelWidth * panel + inner % kPanelWidth : inner * kPanelWidth;
  return b_.emit({factor_.along_inner ? Code::panels : Code::transposed_panels,
                  {uint64},
                  {(start + shift).reg, b_.number(panel).reg},
                  static_cast<uint64_t>(array_)});
}

Val Fragments::read_run(Val slab, Val outer, int shift, Val inner) const {
  const Val start = position(slab, outer, inner);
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
  return cast(slab * slab_size_ + outer * offset(1, 0) + inner * offset(0, 1), int64);
}

// Lines are reordered and swizzled only within a band.
Val Fragments::position(Val slab, const Spot& spot) const {
  Val line = spot.line + spot.more_lines % kBand;
  // Of every four lines, two go to one matrix and two to the next. See unpair().
  if (is_paired()) line = (line & ~14) | ((line & 2) << 2) | ((line & 12) >> 1);
  Val along = spot.along;
  int shift = spot.more_lines / kBand * kBand * pitch_;
  if (in_panels_) {
    along = ((along & (kPanelWidth - 1)) ^ ((line & 7) << 3)) + (along & -kPanelWidth) * lines_;
    shift += spot.more_along * lines_;
  } else {
    shift += spot.more_along;
  }
  return cast(slab * slab_size_ + (line * pitch_ + along), int64) + shift;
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

void start_group_mma(std::span<const Val> sums, ir::Op op, int steps,
                     absl::FunctionRef<std::pair<Val, Val>(int step)> factors) {
  ir::Instruction product{.code = Code::group_mma, .op = op};
  for (const Val sum : sums) product.operands.push_back(sum.reg);
  for (int step = 0; step < steps; ++step) {
    const auto [left, right] = factors(step);
    product.operands.insert(product.operands.end(), {left.reg, right.reg});
  }
  sums[0].builder->emit(std::move(product));
}

}  // namespace lazyfuse::codegen
