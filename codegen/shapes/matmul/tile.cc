#include "codegen/shapes/matmul/tile.h"

#include <algorithm>

namespace lazyfuse::codegen {

using ir::ceil_div;
using ir::Index;

namespace {

// The row and column of a block's tile. These take them off its number.
std::pair<Val, Val> in_rows(Val& number, int64_t down, int64_t across) {
  const Val column = split_off(number, across);
  return {split_off(number, down), column};
}

// The blocks that run together then read little enough of both factors to find it in the cache.
std::pair<Val, Val> in_strips(Val& number, int64_t down, int64_t across) {
  constexpr int64_t kWidest = 16;
  Builder& b = *number.builder;
  const int64_t width = ceil_div(across, ceil_div(across, kWidest));
  const int64_t whole_strips = (across - 1) / width;
  Val strip = split_off(number, down * across);
  Val row = split_off(strip, down * width);
  Val row_in_last = row;
  const Val column = split_off(row, width);
  const Val column_in_last = split_off(row_in_last, across - whole_strips * width);
  const Val is_whole = strip < b.size(whole_strips);
  return {select(is_whole, row, row_in_last),
          strip * b.size(width) + select(is_whole, column, column_in_last)};
}

}  // namespace

Index neighbours(Writer& writer, Val first, int64_t extent, int lanes) {
  if (extent == 1) return 0;
  const ir::Range starts{0, std::max<int64_t>(extent - lanes, 0)};
  return writer.indexer.variable(first, starts, lanes) + writer.indexer.lane(lanes);
}

Val multiply_add(const ir::Target& target, Val a, Val b, Val sum) {
  // The CPUs with the narrowest vectors have no such instruction, and would call the C library.
  const bool has_fma = target.is_gpu() || target.vector_bytes > 16;
  if (!ir::is_float(sum.type.dtype) || !has_fma) return a * b + sum;
  return sum.builder->compute(ir::Op::fma, sum.type.dtype, {a, b, sum});
}

Val Factor::at(const Index& outer, const Index& step) const {
  const ir::Place place{matrix, is_left ? outer : step, is_left ? step : outer};
  return cast(writer->elements.at(id, place), dtype);
}

Tile::Tile(const Job& job, Writer& writer, int rows, int columns)
    : sizes(job.graph(), job.graph()[job.group.leader]),
      dtype(sum_dtype(job)),
      job_(job),
      writer_(writer) {
  Builder& b = writer.builder;
  const ir::Value& leader = job.graph()[job.group.leader];
  const int64_t matrices = leader.shape[0];
  const int64_t down = ceil_div(sizes.rows, rows);
  const int64_t across = ceil_div(sizes.columns, columns);
  blocks = matrices * down * across;

  Val rest = b.block();
  const auto [row, column] =
      job.target.is_gpu() ? in_strips(rest, down, across) : in_rows(rest, down, across);
  const Val first_row = row * rows;
  const Val first_column = column * columns;
  result_matrix_ = neighbours(writer, rest, matrices);
  operand_matrix_ = neighbours(writer, split_off(rest, sizes.batch), sizes.batch);
  inner_begin = rest * b.size(sizes.span);
  const Val inner_end = min(inner_begin + b.size(sizes.span), b.size(sizes.inner));

  left = factor(job.group.leader, true, rows, first_row);
  if (!ir::only_reduces(leader)) right = factor(job.group.leader, false, columns, first_column);
  left.inner_end = right.inner_end = inner_end;
}

DType Tile::sum_dtype(const Job& job) { return ir::sums_of(job.graph()[job.group.leader].dtype); }

Factor Tile::factor(ir::Id product, bool is_left, int side, Val first) const {
  const ir::Graph& graph = job_.graph();
  const ir::Id id = graph[product].operands[is_left ? 0 : 1];
  const ir::Value& value = graph[id];
  const bool is_row_major =
      ir::is_row_major(graph, id, [&](ir::Id source) { return job_.reads(source); });
  const int64_t inner = value.shape[is_left ? 2 : 1];
  return {.writer = &writer_,
          .id = id,
          .dtype = ir::multiplied_in(value.dtype, job_.target),
          .is_left = is_left,
          .along_inner = is_row_major == is_left,
          .extent = value.shape[is_left ? 1 : 2],
          .inner = inner,
          .span = ir::ProductSizes(graph, graph[product]).span,
          .side = side,
          .matrix = operand_matrix_,
          .first = first,
          .inner_end = writer_.builder.size(inner)};
}

Val Tile::zeros(int lanes) { return splat(writer_.builder.constant(dtype, 0), lanes); }

void Tile::deliver(std::span<const Piece> pieces) {
  std::vector<Cell> cells;
  for (const auto& [row, column, sums, valid, siblings] : pieces) {
    const ir::Place place{result_matrix_, neighbours(writer_, row, sizes.rows),
                          neighbours(writer_, column, sizes.columns, sums.lanes())};
    const ir::Id leader = job_.group.leader;
    Cell& cell = cells.emplace_back(place, sums.lanes(), valid, siblings);
    cell.results.emplace_back(leader, cast(sums, job_.graph()[leader].dtype));
  }
  writer_.visit(cells);
}

}  // namespace lazyfuse::codegen
