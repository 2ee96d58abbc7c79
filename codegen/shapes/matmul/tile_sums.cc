#include "codegen/shapes/matmul/tile_sums.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace lazyfuse::codegen {

using ir::kWarpSize;

namespace {

// Sums that are only ever rounded to 16 bits are so before they go to shared memory.
DType dtype_to_stash(const Job& job, ir::Id result, DType sums) {
  const ir::Graph& graph = job.graph();
  std::vector<ir::Id> views{result};
  std::optional<DType> rounded;
  for (const ir::Id id : job.group.values) {
    const ir::Value& value = graph[id];
    if (std::ranges::find_first_of(value.operands, views) == value.operands.end()) continue;
    if (value.op == ir::Op::reshape) {
      views.push_back(id);
    } else if (value.op == ir::Op::cast && ir::is_half(value.dtype) &&
               rounded.value_or(value.dtype) == value.dtype) {
      rounded = value.dtype;
    } else {
      return sums;
    }
  }
  const std::vector<ir::Id> stored = job.group.writes();
  const bool is_stored = std::ranges::find_first_of(stored, views) != stored.end();
  return rounded && !is_stored && sums == float32 ? *rounded : sums;
}

}  // namespace

std::vector<Val> new_band(Builder& b, DType dtype, int columns) {
  std::vector<Val> sums(columns / 8);
  for (Val& sum : sums) sum = b.variable(splat(b.constant(dtype, 0), 4));
  return sums;
}

TileSums::TileSums(const Job& job, Tile& tile, int warps_down, int columns)
    : job_(job),
      tile_(tile),
      b_(tile.left.writer->builder),
      warps_down_(warps_down),
      bands_(tile.left.side / warps_down / kBand),
      pitch_(tile.right.side + 8),
      warp_row_((b_.thread() >> 5) & (warps_down - 1)) {
  const int share = columns * warps_down * kWarpSize / b_.threads();
  const Val warp_column = b_.thread() >> std::countr_zero<unsigned>(warps_down * kWarpSize);
  first_column_ = share == columns ? b_.number(0) : warp_column * share;
  sums_ = new_band(b_, tile.dtype, bands_ * share);
}

std::span<const Val> TileSums::band(int n) const {
  const size_t count = sums_.size() / bands_;
  return std::span(sums_).subspan(n * count, count);
}

// A thread's sums are scattered, so they pass through shared memory, a band of each warp at a
// time. It is a loop, so that the maps are written out once. Registers have no index, so each
// round takes the first band and moves the others up.
void TileSums::deliver(int lanes, bool are_rows_paired, bool are_columns_paired) {
  const DType dtype = dtype_to_stash(job_, job_.group.leader, tile_.dtype);
  const int array =
      b_.shared_array(dtype, int64_t{warps_down_} * kBand * pitch_, /*takes_over=*/true);
  const Val row = warp_row_ * kBand + ((b_.thread() >> 2) & 7) * (are_rows_paired ? 2 : 1);
  const Val column = first_column_ + (b_.thread() & 3) * (are_columns_paired ? 4 : 2);
  const Val own = cast(row * pitch_ + column, int64);
  const int second_row = (are_rows_paired ? 1 : 8) * pitch_;
  const int run = are_columns_paired ? 1 : 2;
  const auto in_band = static_cast<int>(band(0).size());
  b_.loop(b_.number(0), b_.number(bands_), 1, [&](Val round) {
    b_.barrier();
    for (int n = 0; n < in_band; ++n) {
      for (int lane = 0; lane < 4; lane += run) {
        const int along = are_columns_paired ? n / 2 * kBand + n % 2 + lane % 2 * 2 : n * 8;
        b_.store(array, own + (lane / 2 * second_row + along),
                 cast(extract(b_.read(sums_[n]), lane, run), dtype), true);
      }
    }
    stash_siblings(row, own);
    for (size_t from = in_band; from < sums_.size(); ++from) {
      b_.assign(sums_[from - in_band], b_.read(sums_[from]));
    }
    b_.barrier();
    deliver_lines(array, round, static_cast<int>(std::gcd(tile_.sizes.columns, lanes)));
  });
}

void TileSums::stash_siblings(Val row, Val own) {
  for (Sibling& sibling : siblings_) {
    const int pitch = sibling.is_column() ? 1 : pitch_;
    const DType dtype = dtype_to_stash(job_, sibling.id, sibling.sums[0].type.dtype);
    sibling.array = b_.shared_array(dtype, int64_t{warps_down_} * kBand * pitch);
    for (int n = 0; n < std::ssize(sibling.sums); ++n) {
      for (int half = 0; half < 2; ++half) {
        const Val pair = cast(extract(b_.read(sibling.sums[n]), 2 * half, 2), dtype);
        if (sibling.is_column()) {
          b_.when(equal(b_.thread() & 3, 0),
                  [&] { b_.store(sibling.array, row + 8 * half, extract(pair, 0)); });
        } else {
          b_.store(sibling.array, own + (half * pitch + n) * 8, pair, true);
        }
      }
    }
  }
}

Results TileSums::load_siblings(Val line, Val column, int lanes) const {
  Results results;
  for (const Sibling& sibling : siblings_) {
    const Val sums = sibling.is_column()
                         ? b_.load(sibling.array, line)
                         : b_.load(sibling.array, line * pitch_ + column, lanes, true);
    results.emplace_back(sibling.id, cast(sums, job_.graph()[sibling.id].dtype));
  }
  return results;
}

// A block that fills its multiprocessor has few threads to wait for the maps' loads, so each takes
// several cells at once.
void TileSums::deliver_lines(int array, Val band, int lanes) {
  const int columns = tile_.right.side;
  const int size = warps_down_ * kBand * columns;
  const int stride = b_.threads() * lanes;
  const auto is_large = [&](ir::Id id) {
    return job_.graph()[id].numel() == job_.graph()[job_.group.leader].numel();
  };
  const bool waits =
      bands_ == 1 && job_.group.reads.size() > 2 && std::ranges::any_of(job_.group.reads, is_large);
  const int cells = std::min(waits ? 2 : 1, size / stride);
  const Val last_row = b_.size(tile_.sizes.rows - 1);
  const Val last_column = b_.size(tile_.sizes.columns - lanes);
  b_.loop(b_.thread() * lanes, b_.number(size), cells * stride, [&](Val first) {
    std::vector<Tile::Piece> pieces;
    for (int n = 0; n < cells; ++n) {
      const Val spot = first + n * stride;
      const Val line = cast(apply(ir::Op::div, cast(spot, uint32), columns), spot.type.dtype);
      const Val row =
          tile_.left.first + (line & -kBand) * bands_ + band * kBand + (line & (kBand - 1));
      const Val wanted = tile_.right.first + (spot - line * columns);
      const Val column = min(wanted, last_column);
      const Val in_tile = column - tile_.right.first;
      pieces.push_back(
          {min(row, last_row), column, b_.load(array, line * pitch_ + in_tile, lanes, true),
           (row <= last_row) & (wanted <= last_column), load_siblings(line, in_tile, lanes)});
    }
    tile_.deliver(pieces);
  });
}

}  // namespace lazyfuse::codegen
