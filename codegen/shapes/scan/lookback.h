// A look-back: how the blocks of one launch, each with one tile of a long line, learn the total of
// the tiles before their own. The totals form a tree with 32 children to a node, and the last tile
// under a node publishes it. No block waits for another's carry, and the order is fixed.
#pragma once

#include "codegen/parts/builder.h"

namespace lazyfuse::codegen {

class Lookback {
 public:
  // Numbers the blocks in the order in which they start, so that none waits for one that has not.
  // Block `line * tiles + tile` must take that tile.
  Lookback(Builder& builder, ir::Op combine, DType dtype, int64_t lines, int64_t tiles);

  // Every thread of the block calls this, once, with the block's own total.
  Val carry_into(Val tile, Val total);

 private:
  Val climb(Val tile, Val total);
  Val slot(Val level, Val block);
  void publish(Val slot, Val value);
  Val await(Val slot);

  Builder& b_;
  ir::Op combine_;
  DType dtype_;
  int words_;  // In a node. Each holds 32 bits of it, and above those a mark that it is there.
  int64_t blocks_;
  int levels_;
  int nodes_;
};

}  // namespace lazyfuse::codegen
