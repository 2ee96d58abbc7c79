// What the three matmul kernels share. Each block computes one tile of one matrix of the result.
#pragma once

#include "codegen/parts/writer.h"
#include "ir/index/product.h"

namespace lazyfuse::codegen {

// An operand of the product, as one block sees it. Its outer dim is the one that is not summed:
// the rows of the left operand, or the columns of the right one.
struct Factor {
  ir::Id id = ir::kNone;
  bool is_left = false;
  bool along_inner = false;  // Whether it lies along its inner dim in memory, or the outer one.
  int64_t extent = 0;        // The extent of the outer dim.
  int side = 0;              // How much of the outer dim the tile covers.
  Val first{};               // Where the tile starts in the outer dim.
};

class Tile {
 public:
  Tile(const Job& job, Writer& writer, int rows, int columns);

  // What a product's sums are kept in. Narrow integers wrap once, at the end.
  static DType sum_dtype(const Job& job);

  // Whether the factors stay as narrow as they are, for tensor cores.
  static bool uses_tensor_cores(const Job& job);

  // Whether the neighbours that fetch() gives lie apart in memory, as those of an image's windows
  // do.
  bool is_scattered(const Factor& factor, int lanes) const;

  // Neighbours along the dim that the factor lies along, from a multiple of `lanes` on. With
  // one lane, `outer` may be a vector instead.
  Val fetch(const Factor& factor, Val outer, Val inner, int lanes);
  Val zeros(int lanes);
  Val multiply_add(Val a, Val b, Val sum);
  // Hands sums of neighbouring columns, from a multiple of their lanes on, to the maps after them.
  void deliver(Val row, Val column, Val sums);

  ir::ProductSizes sizes;
  DType dtype;         // Of the sums.
  DType factor_dtype;  // Of what fetch() gives.
  int64_t blocks;
  Factor left;
  Factor right;
  Val inner_begin;  // The block's part of the inner dim.
  Val inner_end;

 private:
  ir::Index run(Val first, int64_t extent, int lanes);

  const Job& job_;
  Writer& writer_;
  ir::Index operand_matrix_;
  ir::Index result_matrix_;
};

ir::Launch lower_gpu_matmul(const Job& job, int lanes);
ir::Launch lower_tensor_core_matmul(const Job& job, int lanes);
ir::Launch lower_cpu_matmul(const Job& job, int lanes);

}  // namespace lazyfuse::codegen
