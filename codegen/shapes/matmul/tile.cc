#include "codegen/shapes/matmul/tile.h"

#include <algorithm>

namespace lazyfuse::codegen {

using ir::ceil_div;
using ir::Index;

namespace {

DType dtype_of_factors(const Job& job) {
  return job.graph()[job.graph()[job.group.leader].operands[0]].dtype;
}

}  // namespace

Tile::Tile(const Job& job, Writer& writer, int rows, int columns)
    : sizes(job.graph(), job.graph()[job.group.leader]),
      dtype(sum_dtype(job)),
      factor_dtype(uses_tensor_cores(job) ? dtype_of_factors(job) : dtype),
      job_(job),
      writer_(writer) {
  Builder& b = writer.builder;
  const ir::Value& matmul = job.graph()[job.group.leader];
  const int64_t matrices = matmul.shape[0];
  const int64_t down = ceil_div(sizes.rows, rows);
  const int64_t across = ceil_div(sizes.columns, columns);
  blocks = matrices * down * across;

  // Gives the block's position among `count`, and leaves the rest of its number.
  Val rest = b.block();
  const auto take = [&](int64_t count) {
    const Val whole = std::exchange(rest, b.divide(rest, count));
    return whole - rest * b.size(count);
  };
  const auto factor = [&](bool is_left, int64_t extent, int side) {
    const ir::Id id = matmul.operands[is_left ? 0 : 1];
    const bool is_row_major = ir::is_row_major(job.graph(), id, [&](ir::Id source) {
      return std::ranges::binary_search(job.group.reads, source);
    });
    const Val first = take(ceil_div(extent, side)) * side;
    return Factor{id, is_left, is_row_major == is_left, extent, side, first};
  };
  right = factor(false, sizes.columns, columns);
  left = factor(true, sizes.rows, rows);
  result_matrix_ = run(rest, matrices, 1);
  operand_matrix_ = run(take(sizes.batch), sizes.batch, 1);
  inner_begin = rest * b.size(sizes.span);
  inner_end = min(inner_begin + b.size(sizes.span), b.size(sizes.inner));
}

DType Tile::sum_dtype(const Job& job) {
  const DType dtype = job.graph()[job.group.leader].dtype;
  return element_size(dtype) < 4 ? int32 : dtype;
}

bool Tile::uses_tensor_cores(const Job& job) {
  return job.target.sm >= ir::lowest_sm_with_tensor_cores(dtype_of_factors(job));
}

Index Tile::run(Val first, int64_t extent, int lanes) {
  if (extent == 1) return 0;
  const ir::Range starts{0, std::max<int64_t>(extent - lanes, 0)};
  return writer_.indexer.variable(first, starts, lanes) + writer_.indexer.lane(lanes);
}

bool Tile::is_scattered(const Factor& factor, int lanes) const {
  const Shape& shape = job_.graph()[factor.id].shape;
  const int along = factor.along_inner == factor.is_left ? 2 : 1;
  if (shape[along] < lanes) return false;
  ir::IndexAlgebra algebra;
  const Index lane = algebra.variable({0, lanes - 1}, 1, true);
  ir::Place place;
  for (const int64_t extent : shape) place.push_back(algebra.variable({0, extent - 1}));
  place[along] = algebra.variable({0, shape[along] - lanes}, lanes) + lane;

  ir::Footprint footprint(algebra, job_.graph());
  footprint.trace(factor.id, place,
                  [&](ir::Id id) { return std::ranges::binary_search(job_.group.reads, id); });
  return std::ranges::any_of(footprint.reads(), [&](const ir::Footprint::Read& read) {
    const Index step = algebra.per_lane_part(read.at);
    return step != 0 && step != lane && step != lane * -1;
  });
}

Val Tile::fetch(const Factor& factor, Val outer, Val inner, int lanes) {
  const Index i = run(outer, factor.extent, factor.along_inner ? 1 : lanes);
  const Index k = run(inner, sizes.inner, factor.along_inner ? lanes : 1);
  const ir::Place place{operand_matrix_, factor.is_left ? i : k, factor.is_left ? k : i};
  return splat(cast(writer_.elements.at(factor.id, place), factor_dtype), lanes);
}

Val Tile::zeros(int lanes) { return splat(writer_.builder.constant(dtype, 0), lanes); }

Val Tile::multiply_add(Val a, Val b, Val sum) {
  // The CPUs with the narrowest vectors have no such instruction, and would call the C library.
  const bool has_fma = job_.target.is_gpu() || job_.target.vector_bytes > 16;
  if (!ir::is_float(dtype) || !has_fma) return a * b + sum;
  return writer_.builder.compute(ir::Op::fma, dtype, {a, b, sum});
}

void Tile::deliver(Val row, Val column, Val sums) {
  const ir::Id leader = job_.group.leader;
  const ir::Place place{result_matrix_, run(row, sizes.rows, 1),
                        run(column, sizes.columns, sums.lanes())};
  writer_.elements.provide_result(leader, cast(sums, job_.graph()[leader].dtype));
  writer_.visit(std::array{Cell{place, sums.lanes()}});
}

}  // namespace lazyfuse::codegen
