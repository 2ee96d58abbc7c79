// The CPU's nest kernel. Each step leaves a tile of every product on the stack. The terms read
// those as they are packed for the last product, or as they are reduced.
#include <algorithm>
#include <deque>

#include "codegen/shapes/matmul/cpu_product.h"
#include "codegen/shapes/nest/nest.h"
#include "codegen/shapes/shapes.h"

namespace lazyfuse::codegen {
namespace {

using ir::kNestTile;

class CpuNestKernel {
 public:
  CpuNestKernel(const Job& job, int lanes)
      : job_(job),
        nest_(job.graph()[job.group.leader]),
        lanes_(std::min(lanes, words_in_register(job.target, nest_.dtype))),
        // Several registers of terms at once hide the latency of their arithmetic.
        term_lanes_(lanes_ > 1 ? std::min(4 * lanes_, kNestTile) : 1),
        writer_(job, nest_.shape, 1, lanes_),
        b_(writer_.builder),
        tile_(job, writer_, kNestTile, side_for(nest_.shape[2])) {}

  ir::Launch write() && {
    for (const ir::Id id : squares_of(job_)) begin_product(id);
    ir::only_reduces(nest_) ? reduce() : multiply();
    return std::move(writer_).finish(tile_.blocks);
  }

 private:
  // Few sizes of slab, so that widths share kernels.
  static int side_for(int64_t width) { return static_cast<int>(ir::round_up(width, kNestTile)); }

  void begin_product(ir::Id id) {
    const Factor kept = tile_.factor(id, true, kNestTile, tile_.left.first);
    const Factor swept = tile_.factor(id, false, kNestTile, b_.number(0));
    CpuProduct& product =
        products_.emplace_back(job_, kept, swept, side_for(kept.inner), lanes_, lanes_);
    product.left.pack(b_.number(0), kept.inner_end);
    writer_.elements.provide_source(id, [this, &product](const ir::Place& place) {
      Indexer& indexer = writer_.indexer;
      const Indexer::Stride stride = indexer.stride_of(place[2]);
      const Val row = indexer.emit(place[1]) - tile_.left.first;
      const Val column = indexer.emit(stride.lanes > 0 ? stride.start : place[2]);
      return product.sums(row, column - product.right.factor.first, std::max(stride.lanes, 1));
    });
  }

  // The last step moves back, so that every step has a whole tile. `step` gets both positions.
  void sweep(absl::FunctionRef<void(Val start, Val moved)> step) {
    const Val end = tile_.left.inner_end;
    b_.loop(b_.number(0), end, kNestTile, [&](Val start) {
      b_.when(is_needed(job_, writer_, tile_.left.matrix, tile_.left.first, start), [&] {
        const Val moved = min(start, end - kNestTile);
        for (CpuProduct& product : products_) {
          const Val depth = product.left.factor.inner_end;
          product.right.factor.first = moved;
          product.right.pack(b_.number(0), depth);
          product.multiply(depth, b_.constant(bool_, 0));
        }
        step(start, moved);
      });
    });
  }

  void multiply() {
    CpuProduct last(job_, tile_.left, tile_.right, kNestTile, term_lanes_, lanes_);
    last.clear();
    sweep([&](Val start, Val /*moved*/) {
      const Val depth = min(tile_.left.inner_end - start, kNestTile);
      last.left.pack(start, depth);
      last.right.pack(start, depth);
      last.multiply(depth, b_.constant(bool_, 1));
    });
    last.deliver(tile_, lanes_);
  }

  void reduce() {
    const ir::Op combine = nest_.combine();
    const DType dtype = long_total_dtype(combine, nest_.dtype);
    const int totals = b_.shared_array(dtype, kNestTile);
    const Val rows = products_[0].left.covered();
    const auto each_row = [&](absl::FunctionRef<void(Val)> body) {
      b_.loop(b_.number(0), rows, 1, body);
    };
    each_row([&](Val row) { b_.store(totals, row, b_.neutral(combine, dtype)); });
    sweep([&](Val start, Val moved) {
      each_row([&](Val row) {
        const Val part = cast(reduce_row(tile_.left.first + row, start, moved), dtype);
        b_.store(totals, row, apply(combine, b_.load(totals, row), part));
      });
    });
    each_row([&](Val row) {
      tile_.deliver(tile_.left.first + row, b_.number(0), b_.load(totals, row));
    });
  }

  Val reduce_row(Val row, Val start, Val moved) {
    const int64_t length = tile_.sizes.inner;
    const bool is_ragged = length % kNestTile != 0;
    const ir::Index kept = neighbours(writer_, row, tile_.sizes.rows);
    Accumulator part(b_, nest_.combine(), {nest_.dtype}, lanes_);
    b_.loop(moved, moved + kNestTile, term_lanes_, [&](Val column) {
      const ir::Index swept =
          writer_.indexer.variable(column, {0, length - term_lanes_}, is_ragged ? 1 : term_lanes_) +
          writer_.indexer.lane(term_lanes_);
      Val terms =
          splat(writer_.elements.at(tile_.left.id, {tile_.left.matrix, kept, swept}), term_lanes_);
      if (is_ragged) {
        const Val neutral = b_.neutral(nest_.combine(), nest_.dtype);
        terms = select(start <= writer_.indexer.emit(swept), terms, neutral);
      }
      part.add(terms);
    });
    return part.partial().value;
  }

  const Job& job_;
  const ir::Value& nest_;
  int lanes_;  // Of the factors, and of the maps after the nest.
  int term_lanes_;
  Writer writer_;
  Builder& b_;
  Tile tile_;
  std::deque<CpuProduct> products_;
};

}  // namespace

ir::Launch lower_cpu_nest(const Job& job, int lanes) { return CpuNestKernel(job, lanes).write(); }

}  // namespace lazyfuse::codegen
