// How the warps of a block multiply slabs that keep their dtype and their order in shared memory.
#pragma once

#include <span>
#include <vector>

#include "codegen/shapes/matmul/slab_loader.h"

namespace lazyfuse::codegen {

inline constexpr int kBand = 16;       // The rows or columns that a warp loads at once.
inline constexpr int kStepBytes = 32;  // How much of the inner dim such a load takes.
inline constexpr int kVectorBytes = 16;

// One factor's way through shared memory, which holds some slabs of it as lines of neighbours.
class Fragments {
 public:
  Fragments(const Factor& factor, int depth, int slabs, bool may_use_vectors);

  void fetch(Val start) { loader_.fetch(start); }
  void stash(Val start, Val slab);

  // What Code::mma takes of the bands from `first` on, at one step of a slab. A band of the right
  // factor serves two of them.
  std::vector<Val> read(Val slab, Val first, int bands, int step) const;

  // Without tensor cores: 16 bytes along the inner dim of the first slab, `shift` beyond `outer`.
  Val read_run(Val outer, int shift, Val inner) const;

  // Which row or column of a band Code::mma has as number `n` of its first or second eight.
  Val outer_of(Val n, int half) const { return is_paired_ ? n * 2 + half : n + half * 8; }

 private:
  int offset(int outer, int inner) const;
  Val position(Val slab, Val outer, Val inner) const;
  Val unpair(Val loaded) const;

  const Factor& factor_;
  Builder& b_;
  ir::Type type_;  // Of 16 bytes.
  int lines_;
  int pitch_;
  int array_;
  bool is_paired_;
  SlabLoader loader_;
};

// Adds one band of rows times some bands of columns into variables, one for each 8 columns.
void multiply_bands(Val rows, std::span<const Val> columns, std::span<const Val> sums);

}  // namespace lazyfuse::codegen
