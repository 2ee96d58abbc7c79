#include "codegen/shapes/scan/lookback.h"

#include <algorithm>
#include <bit>

#include "codegen/parts/reduce.h"
#include "ir/target.h"

namespace lazyfuse::codegen {
namespace {

using ir::kWarpSize;

constexpr int kBitsInLevel = std::countr_zero<unsigned>(kWarpSize);

// Gives every thread what the first one computes.
Val from_first_thread(Builder& b, DType dtype, int threads_needed, absl::FunctionRef<Val()> make) {
  const int cell = b.shared_array(dtype, 1);
  const Val zero = b.number(0);
  b.when(b.thread() < threads_needed, [&] {
    const Val value = make();
    b.when(equal(b.thread(), 0), [&] { b.store(cell, zero, value); });
  });
  b.barrier();
  return b.load(cell, zero);
}

}  // namespace

Lookback::Lookback(Builder& builder, ir::Op combine, DType dtype, int64_t lines, int64_t tiles)
    : b_(builder),
      combine_(combine),
      dtype_(dtype),
      words_(element_size(dtype) > 4 ? 2 : 1),
      blocks_(lines * tiles),
      levels_(static_cast<int>(ir::ceil_div(std::bit_width<uint64_t>(tiles - 1), kBitsInLevel))) {
  const auto bytes = static_cast<uint64_t>(1 + levels_ * blocks_ * words_) * sizeof(uint64_t);
  nodes_ = b_.global_array(ir::Space::exchange, uint64, {ir::Argument::Kind::zeros, bytes});
  b_.renumber_blocks(from_first_thread(b_, b_.index_dtype(), 1, [&] {
    return cast(b_.atomic_add(nodes_, b_.number(0), b_.constant(uint64, 1)), b_.index_dtype());
  }));
}

Val Lookback::carry_into(Val tile, Val total) {
  return from_first_thread(b_, dtype_, kWarpSize, [&] { return climb(tile, total); });
}

// At each level, the threads of a warp fetch the earlier siblings of the node that holds the tile.
Val Lookback::climb(Val tile, Val total) {
  const Val in_warp = b_.thread();
  const Val neutral = b_.neutral(combine_, dtype_);
  const Val carry = b_.variable(neutral);
  b_.loop(b_.number(0), b_.size(levels_), 1, [&](Val level) {
    const Val shift = (level * kBitsInLevel) & 31;
    const Val span = b_.number(1) << shift;  // The tiles under a node.
    const Val in_node = tile & (span - 1);
    b_.when(equal(in_warp, 0) & equal(in_node, span - 1),
            [&] { publish(slot(level, b_.block()), apply(combine_, b_.read(carry), total)); });

    const Val earlier = (tile >> shift) & (kWarpSize - 1);
    const Val sibling = b_.variable(neutral);
    b_.when(in_warp < earlier, [&] {
      const Val last_block = b_.block() - in_node - 1 - in_warp * span;
      b_.assign(sibling, await(slot(level, last_block)));
    });
    const Val siblings = reduce_warp(b_, {combine_, b_.read(sibling)}, ir::kWarpSize);
    b_.assign(carry, apply(combine_, siblings, b_.read(carry)));
  });
  return b_.read(carry);
}

// The first word of the array counts the blocks that have started.
Val Lookback::slot(Val level, Val block) { return (level * b_.size(blocks_) + block) * words_ + 1; }

void Lookback::publish(Val slot, Val value) {
  if (ir::is_float(dtype_)) value = bitcast(value, ir::unsigned_like(dtype_));
  const Val mark = b_.constant(uint64, uint64_t{1} << 32);
  for (int word = 0; word < words_; ++word) {
    b_.store(nodes_, slot + word, (cast(value, uint64) >> 32 * word) | mark);
  }
}

Val Lookback::await(Val slot) {
  Val bits = b_.constant(uint64, 0);
  for (int word = 0; word < words_; ++word) {
    bits = bits | cast(cast(b_.await(nodes_, slot + word), uint32), uint64) << 32 * word;
  }
  if (!ir::is_float(dtype_)) return cast(bits, dtype_);
  return bitcast(cast(bits, ir::unsigned_like(dtype_)), dtype_);
}

}  // namespace lazyfuse::codegen
