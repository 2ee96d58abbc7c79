// How the warps of a block multiply slabs that keep their dtype and their order in shared memory.
#pragma once

#include <span>
#include <vector>

#include "codegen/shapes/matmul/panel_loader.h"
#include "codegen/shapes/matmul/slab_loader.h"

namespace lazyfuse::codegen {

inline constexpr int kBand = 16;       // The rows or columns that a warp loads at once.
inline constexpr int kStepBytes = 32;  // How much of the inner dim such a load takes.
inline constexpr int kVectorBytes = 16;

struct SlabLayout {
  int depth;
  int slabs;
  bool in_panels;  // For Code::group_mma. Otherwise each line is padded.
  bool may_use_vectors;
};

// One factor's way through shared memory, which holds some slabs of it as lines of neighbours.
class Fragments {
 public:
  // With a `transpose`, it reads the slabs that that one loads.
  Fragments(const Job& job, const Factor& factor, const SlabLayout& layout,
            const Fragments* transpose = nullptr);

  // A slab is whole after these three, a wait for copies, a barrier and then `wait`. Each loader
  // acts on only some of them.
  void request(Val start, Val slab) const;
  void fetch(Val start, Val slab);
  void stash(Val start, Val slab);
  void wait(Val slab) const;

  // What Code::mma takes of the bands from `first` on, at one step of a slab. A band of the right
  // factor serves two of them.
  std::vector<Val> read(Val slab, Val first, int bands, int step) const;
  // What Code::group_mma takes, from a multiple of 64 on.
  Val panels(Val slab, Val first, int step) const;
  // Without tensor cores: 16 bytes along the inner dim, `shift` beyond `outer`.
  Val read_run(Val slab, Val outer, int shift, Val inner) const;

  // A GPU transposes only 16-bit cells, which for bytes are two neighbouring rows or columns. Then
  // Code::mma has the even ones of a band as its first eight.
  bool is_paired() const { return !factor_.along_inner && element_size(type_.dtype) == 1; }

 private:
  int offset(int outer, int inner) const;
  Val position(Val slab, Val outer, Val inner) const;
  Val position(Val slab, const Spot& spot) const;
  Val unpair(Val loaded) const;

  const Factor& factor_;
  Builder& b_;
  ir::Type type_;  // Of 16 bytes.
  bool in_panels_;
  bool may_copy_;
  int lines_;
  int pitch_;
  int slab_size_;
  int array_;
  std::optional<SlabLoader> loader_;  // It has at most one of these.
  std::optional<PanelLoader> engine_;
};

// Adds one band of rows times some bands of columns into variables, one for each 8 columns.
void multiply_bands(Val rows, std::span<const Val> columns, std::span<const Val> sums);

// Starts a Code::group_mma, which combines by `op`. `factors` gives those of each step.
void start_group_mma(std::span<const Val> sums, ir::Op op, int steps,
                     absl::FunctionRef<std::pair<Val, Val>(int step)> factors);

}  // namespace lazyfuse::codegen
