// A stencil's block takes a tile, and runs each stage over its region of that. What later stages
// read stays in shared memory. Regions overlap, and only the tile itself is stored or reduced.
#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "codegen/parts/writer.h"
#include "codegen/shapes/shapes.h"
#include "ir/plan/visits.h"

namespace lazyfuse::codegen {
namespace {

using ir::Index;
using ir::Range;
using Coordinates = std::vector<Val>;

constexpr int kMostReadsToHold = 24;  // In registers, from one element of a cell to the next.

class StencilKernel {
 public:
  explicit StencilKernel(const Job& job)
      : job_(job),
        cuts_(job.group.cuts),
        rank_(static_cast<int>(cuts_.size())),
        cell_dim_(
            static_cast<int>(std::ranges::max_element(cuts_, {}, &ir::Cut::grain) - cuts_.begin())),
        grain_(cuts_[cell_dim_].grain),
        writer_(job, {}, kBlockThreads, 1),
        b_(writer_.builder) {
    for (const auto [dtype, size] : ir::slots_of(job.graph(), job.group)) {
      arrays_.push_back(b_.shared_array(dtype, size));
    }
  }

  ir::Launch write() && {
    const Shape grid = ir::count_tiles(job_.group);
    const int64_t tiles = ir::numel(grid);
    const int64_t tiles_per_block = ir::ceil_div(tiles, most_blocks(job_));
    const auto [start, end] = b_.share_of(tiles, tiles_per_block);
    b_.loop(start, end, 1, [&](Val tile) {
      corner_.resize(rank_);
      for (int dim = rank_ - 1; dim >= 0; --dim) {
        corner_[dim] = (dim == 0 ? tile : split_off(tile, grid[dim])) * fixed(cuts_[dim].tile);
      }
      for (const ir::Stage& stage : job_.group.stages) run(stage);
    });
    ir::Launch launch = std::move(writer_).finish(ir::ceil_div(tiles, tiles_per_block));
    launch.kernel.resident_blocks = ir::kResidentStencils;
    return launch;
  }

 private:
  // The sizes of a region are compiled in, so that a tap is a constant away from the next.
  Val fixed(int64_t number) {
    return b_.constant(b_.index_dtype(), ir::from_integer(number, b_.index_dtype()));
  }

  void run(const ir::Stage& stage) {
    writer_.begin_stage(stage);
    stage_ = &stage;
    region_ = stage.region(cuts_);
    plain_.clear();
    for (int dim = 0; dim < rank_; ++dim) plain_.push_back(plain_range(dim));
    share_out_cells();
    b_.barrier();
    for (const auto [id, slot] : stage.kept) {
      writer_.elements.provide_source(id, [this, &stage, id, slot](const ir::Place& place) {
        return load(stage, slot,
                    writer_.algebra.reshape(place, job_.graph()[id].shape, stage.shape));
      });
    }
  }

  // Where whole cells have plain indices. Elements outside go one by one, which had better be few.
  Range plain_range(int dim) const {
    const Range whole{0, stage_->shape[dim] - 1};
    Range inside = interior({job_.plan, stage_->map, job_.target}, {stage_->shape, ir::only(dim)});
    if (cuts_[dim].wraps) {
      // No tap goes further than the widest reach, so from here none crosses the seam.
      for (const ir::Stage& stage : job_.group.stages) {
        inside = {std::max(inside.low, -stage.reach[dim].low),
                  std::min(inside.high, whole.high - stage.reach[dim].high)};
      }
    }
    const int64_t together = dim == rank_ - 1 ? ir::kWarpSize : cuts_[dim].grain;
    return 8 * (whole.count() - inside.count() + 2 * together) <= whole.count() ? inside : whole;
  }

  // Coordinates count from here. It may lie outside the domain.
  Val origin(int dim) { return corner_[dim] + fixed(stage_->reach[dim].low); }

  Val is_plain(const Coordinates& at) {
    Val all = b_.constant(bool_, 1);
    for (int dim = 0; dim < rank_; ++dim) {
      const int64_t starts = std::max<int64_t>(plain_[dim].count() + 1 - cuts_[dim].grain, 0);
      all = all & lies_in(origin(dim) + at[dim], b_.size(plain_[dim].low), b_.size(starts));
    }
    return all;
  }

  void share_out_cells() {
    b_.loop(b_.thread(), fixed(ir::numel(region_) / grain_), b_.threads(), [&](Val cell) {
      Coordinates at(rank_);
      Val rest = cast(cell, uint32);
      for (int dim = rank_ - 1; dim >= 0; --dim) {
        const int cells = static_cast<int>(region_[dim]) / cuts_[dim].grain;
        at[dim] = cast(apply(ir::Op::rem, rest, cells), b_.index_dtype()) * cuts_[dim].grain;
        rest = apply(ir::Op::div, rest, cells);
      }
      const Val is_whole = is_plain(at);
      b_.when(is_whole, [&] { visit_cell(at); });
      b_.when(!is_whole, [&] {
        const Val first = at[cell_dim_];
        b_.loop(first, first + grain_, 1, [&](Val member) {
          at[cell_dim_] = member;
          visit_element(at);
        });
      });
    });
  }

  Val is_in_tile(const Coordinates& at) {
    Val all = b_.constant(bool_, 1);
    for (int dim = 0; dim < rank_; ++dim) {
      if (region_[dim] == cuts_[dim].tile) continue;
      all = all & lies_in(at[dim], fixed(-stage_->reach[dim].low), fixed(cuts_[dim].tile));
    }
    return all;
  }

  void visit_cell(const Coordinates& at) {
    if (plain_[cell_dim_].count() < grain_) return;
    ir::Place place;
    for (int dim = 0; dim < rank_; ++dim) {
      const Range starts{plain_[dim].low, plain_[dim].high + 1 - cuts_[dim].grain};
      place.push_back(writer_.indexer.variable(origin(dim) + at[dim], starts));
      if (plain_[dim].count() < stage_->shape[dim]) seamless_ |= ir::only(dim);
    }
    std::vector<Cell> cells(grain_, {place, 1, is_in_tile(at)});
    for (int k = 0; k < grain_; ++k) cells[k].place[cell_dim_].offset += k;
    if (grain_ > 1 && shared_reads(cells[0], cells[1]) > kMostReadsToHold) compute_abreast(cells);
    visit(cells, at);
    seamless_ = 0;
  }

  int64_t shared_reads(const Cell& a, const Cell& b) {
    const auto reads_of = [&](const Cell& cell) {
      return ir::trace_visit(writer_.algebra, job_.graph(), stage_->map, cell.place, stage_->shape)
          .reads();
    };
    const std::vector<ir::Footprint::Read> first = reads_of(a);
    return std::ranges::count_if(reads_of(b), [&](const ir::Footprint::Read& read) {
      return !read.at.is_constant() && std::ranges::count(first, read) > 0;
    });
  }

  // Each value for all elements before the next value, so that what they share is soon done with.
  // A value comes just before its first user, so that few wait in registers.
  void compute_abreast(const std::vector<Cell>& cells) {
    absl::flat_hash_set<ir::Id> seen;
    const auto compute = [&](const auto& self, ir::Id id) -> void {
      const ir::Value& value = job_.graph()[id];
      if (!std::ranges::binary_search(stage_->map.values, id) || !seen.insert(id).second) return;
      for (const ir::Id operand : value.operands) self(self, operand);
      if (!ir::is_elementwise(value.op) || value.numel() != stage_->map.elements) return;
      for (const Cell& cell : cells) value_at(id, cell);
    };
    for (const ir::Root& root : stage_->map.roots) compute(compute, root.id);
  }

  Val value_at(ir::Id id, const Cell& cell) {
    return writer_.elements.at(
        id, writer_.algebra.reshape(cell.place, stage_->shape, job_.graph()[id].shape));
  }

  void visit_element(const Coordinates& at) {
    Coordinates in_domain;
    Val exists = b_.constant(bool_, 1);
    Val counts = is_in_tile(at);
    for (int dim = 0; dim < rank_; ++dim) {
      const Val coordinate = origin(dim) + at[dim];
      const Val extent = b_.size(stage_->shape[dim]);
      const Val is_inside = lies_in(coordinate, b_.number(0), extent);
      if (cuts_[dim].wraps) {
        counts = counts & is_inside;
        exists = exists & (coordinate < extent + fixed(stage_->reach[dim].high));
      } else {
        exists = exists & is_inside;
      }
      in_domain.push_back(cuts_[dim].wraps ? wrapped(coordinate, extent) : coordinate);
    }
    b_.when(exists, [&] {
      ir::Place place;
      for (int dim = 0; dim < rank_; ++dim) {
        place.push_back(writer_.indexer.variable(in_domain[dim], {0, stage_->shape[dim] - 1}));
      }
      visit({{place, 1, counts}}, at);
    });
  }

  void visit(const std::vector<Cell>& cells, const Coordinates& first) {
    Val spot = b_.number(0);
    for (int dim = 0; dim < rank_; ++dim) spot = spot * fixed(region_[dim]) + first[dim];
    for (const Cell& cell : cells) {
      for (const auto [id, slot] : stage_->kept) b_.store(arrays_[slot], spot, value_at(id, cell));
      spot = spot + fixed(ir::Lines(region_, cell_dim_).inner);
    }
    writer_.visit(cells);
  }

  Val load(const ir::Stage& stage, int slot, const ir::Place& place) {
    Indexer& indexer = writer_.indexer;
    const Shape region = stage.region(cuts_);
    Val spot = b_.number(0);
    int64_t offset = 0;
    for (int dim = 0; dim < rank_; ++dim) {
      if (region[dim] == 1) continue;
      const Index& coordinate = place[dim];
      Val along = indexer.emit(coordinate - coordinate.offset) - corner_[dim];
      int64_t further = coordinate.offset - stage.reach[dim].low;
      if (may_wrap(dim)) {
        along = wrapped(along + b_.size(std::exchange(further, 0)), b_.size(stage.shape[dim]));
      }
      spot = spot * fixed(region[dim]) + along;
      offset = offset * region[dim] + further;
    }
    return b_.load(arrays_[slot], spot + fixed(offset));
  }

  bool may_wrap(int dim) const { return cuts_[dim].wraps && !ir::contains(seamless_, dim); }

  // Of a number that is less than one turn outside [0, extent).
  static Val wrapped(Val at, Val extent) {
    return select(at < 0, at + extent, select(at < extent, at, at - extent));
  }

  static Val lies_in(Val at, Val first, Val count) {
    const DType word = ir::unsigned_like(at.type.dtype);
    return bitcast(at - first, word) < bitcast(count, word);
  }

  const Job& job_;
  const std::vector<ir::Cut>& cuts_;
  int rank_;
  int cell_dim_;  // Along which a cell's elements lie.
  int grain_;
  Writer writer_;
  Builder& b_;
  std::vector<int> arrays_;  // For each slot.

  // The rest is of the tile, the stage and the cell in hand.
  Coordinates corner_;
  const ir::Stage* stage_ = nullptr;
  Shape region_;
  std::vector<Range> plain_;
  ir::DimMask seamless_ = 0;  // The dims in which it is far from both ends.
};

}  // namespace

ir::Launch lower_stencil(const Job& job) { return StencilKernel(job).write(); }

}  // namespace lazyfuse::codegen
