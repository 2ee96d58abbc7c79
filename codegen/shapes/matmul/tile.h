// What the kernels of products share. Each block computes one tile of one matrix of the result.
#pragma once

#include "codegen/parts/writer.h"
#include "ir/index/product.h"

namespace lazyfuse::codegen {

// Neighbours along a dim of that extent, from a multiple of `lanes` on.
ir::Index neighbours(Writer& writer, Val first, int64_t extent, int lanes = 1);

Val multiply_add(const ir::Target& target, Val a, Val b, Val sum);

// An operand of a product, as one block sees it. Its outer dim is the one that is not summed:
// the rows of the left operand, or the columns of the right one.
struct Factor {
  Writer* writer = nullptr;
  ir::Id id = ir::kNone;
  DType dtype = float32;  // In which it is multiplied.
  bool is_left = false;
  bool along_inner = false;  // Whether it lies along its inner dim in memory, or the outer one.
  int64_t extent = 0;        // Of the outer dim.
  int64_t inner = 0;         // The extent of the inner dim.
  int64_t span = 0;          // Of each block's part of it.
  int side = 0;              // How much of the outer dim the tile covers.
  ir::Index matrix{};        // Which one of the batch.
  Val first{};               // Where the tile starts in the outer dim.
  Val inner_end{};           // Where the block's part of the inner dim ends.

  Val at(const ir::Index& outer, const ir::Index& step) const;
};

class Tile {
 public:
  Tile(const Job& job, Writer& writer, int rows, int columns);

  static DType sum_dtype(const Job& job);  // Of the leader.

  // An operand of the leader or of a product inside it, with all of its inner dim.
  Factor factor(ir::Id product, bool is_left, int side, Val first) const;

  Val zeros(int lanes);
  // Hands sums of neighbouring columns, from a multiple of their lanes on, to the maps after them.
  struct Piece {
    Val row;
    Val column;
    Val sums;
    std::optional<Val> valid{};
    Results siblings{};
  };
  void deliver(std::span<const Piece> pieces);
  void deliver(Val row, Val column, Val sums) { deliver(std::array{Piece{row, column, sums}}); }

  ir::ProductSizes sizes;
  DType dtype;  // Of the sums.
  int64_t blocks;
  Factor left;
  Factor right;     // A nest that only reduces has none.
  Val inner_begin;  // Of the block's part of the inner dim.

 private:
  const Job& job_;
  Writer& writer_;
  ir::Index operand_matrix_;
  ir::Index result_matrix_;
};

ir::Launch lower_gpu_matmul(const Job& job, int lanes);
ir::Launch lower_tensor_core_matmul(const Job& job, int lanes);
ir::Launch lower_cpu_matmul(const Job& job, int lanes);

}  // namespace lazyfuse::codegen
