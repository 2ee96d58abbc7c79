#include "codegen/shapes/matmul/panel_loader.h"

#include <algorithm>

namespace lazyfuse::codegen {
namespace {

using ir::Code;
using ir::kPanelWidth;

constexpr int kSize = 2;  // Of an element.
constexpr int kDigits = ir::TensorMap::kRank - 2;

// Along a line, and from one line to the next.
std::pair<int64_t, int64_t> steps_of(const Factor& factor, const ir::Matrices& source) {
  if (factor.along_inner == factor.is_left) return {source.column_step, source.row_step};
  return {source.row_step, source.column_step};
}

}  // namespace

// The engine fills in zeros only at the end of the inner dim, so no other part may end in a slab.
std::optional<ir::Matrices> PanelLoader::source_of(const Job& job, const Factor& factor) {
  constexpr int kAlignment = 16 / kSize;
  const auto is_stored = [&](ir::Id id) { return job.reads(id); };
  std::optional<ir::Matrices> source = ir::as_matrices(job.graph(), factor.id, is_stored);
  if (!source || !job.reads(source->source) || source->digits.size() > kDigits) return {};
  const auto is_aligned = [](int64_t step) { return step % kAlignment == 0; };
  const auto [along, across] = steps_of(factor, *source);
  const bool fits = along == 1 && across > 0 && is_aligned(across) && is_aligned(source->offset) &&
                    std::ranges::all_of(source->digits, is_aligned, &ir::Matrices::Digit::step) &&
                    (factor.span == factor.inner || factor.span % kPanelWidth == 0) &&
                    std::max(factor.extent, factor.inner) <= INT32_MAX / 2;
  return fits ? source : std::nullopt;
}

// A missing digit has an extent of 1, so that batches of any layout share a kernel.
PanelLoader::PanelLoader(const Factor& factor, const ir::Matrices& source, int array, int depth,
                         int slabs)
    : factor_(factor),
      b_(factor.writer->builder),
      array_(array),
      lines_(factor.along_inner ? factor.side : depth),
      panels_((factor.along_inner ? depth : factor.side) / kPanelWidth),
      first_signal_(b_.signals(slabs)),
      turns_(b_.variable(b_.constant(int32, 0))) {
  const int64_t line_step = steps_of(factor, source).second;
  ir::TensorMap map{};
  map.offset = source.offset * kSize;
  map.extents[0] = factor.along_inner ? factor.inner : factor.extent;
  map.extents[1] = factor.along_inner ? factor.extent : factor.inner;
  map.strides[0] = line_step * kSize;
  map.lines = lines_;
  std::vector<ir::Matrices::Digit> digits = source.digits;
  digits.resize(kDigits, {1, 1, line_step});
  for (int n = 0; n < kDigits; ++n) {
    map.extents[2 + n] = digits[n].extent;
    map.strides[1 + n] = digits[n].step * kSize;
    Val units = b_.divide(factor.writer->indexer.emit(factor.matrix), digits[n].unit);
    digits_.push_back(cast(split_off(units, digits[n].extent), int32));
  }
  map_ = b_.tensor_map({ir::Argument::Kind::buffer, static_cast<uint64_t>(source.source)}, map);
}

// The warps share out the maps, so that none falls behind the others.
void PanelLoader::request(Val start, Val slab) const {
  const int panel = lines_ * kPanelWidth;
  b_.when(equal(b_.thread(), map_ * ir::kWarpSize % b_.threads()), [&] {
    const Val along = cast(factor_.along_inner ? start : factor_.first, int32);
    const Val line = cast(factor_.along_inner ? factor_.first : start, int32);
    b_.emit({Code::expect_panels, {}, {signal(slab).reg}, uint64_t{kSize} * panels_ * panel});
    for (int n = 0; n < panels_; ++n) {
      const Val index = cast(slab, int32) * (panels_ * panel) + n * panel;
      b_.emit({Code::copy_panel,
               {},
               {index.reg, signal(slab).reg, b_.constant(int32, map_).reg,
                (along + n * kPanelWidth).reg, line.reg, digits_[0].reg, digits_[1].reg},
               static_cast<uint64_t>(array_)});
    }
  });
}

void PanelLoader::wait(Val slab) const {
  const Val turns = b_.read(turns_);
  const Val place = cast(slab, int32) & 31;
  b_.emit({Code::wait_panels, {}, {signal(slab).reg, (turns >> place).reg}});
  b_.assign(turns_, turns ^ (b_.constant(int32, 1) << place));
}

}  // namespace lazyfuse::codegen
