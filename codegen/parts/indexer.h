// Turns indices into registers and memory accesses. Every size in an index becomes a parameter.
#pragma once

#include <optional>
#include <span>

#include "codegen/parts/builder.h"
#include "ir/index/access.h"

namespace lazyfuse::codegen {

// Thrown where an index needs a value that 32 bits may not hold, though its tensors are small.
struct NeedsWideIndices {};

class Indexer {
 public:
  Indexer(Builder& builder, ir::IndexAlgebra& algebra, bool is_gpu)
      : builder_(builder), algebra_(algebra), is_gpu_(is_gpu) {}

  ir::Index variable(Val value, ir::Range range, int64_t multiple = 1);
  ir::Index lane(int lanes);  // Added to an index, it makes that a vector of neighbours.

  // Says that a register already holds this index, and that it is a multiple of `multiple`.
  void provide(const ir::Index& index, Val value, int multiple);

  Val emit(const ir::Index& index);
  std::optional<Val> holds(const ir::Conditions& conditions);  // Nothing if they always do.

  // Lane 0 of an index whose lanes are neighbours and start at a multiple of `factor`.
  std::optional<ir::Index> aligned_start(const ir::Index& index, int factor) const;
  // Those of a vector of neighbours that the target loads slowly, for where it starts; or else 0.
  int misaligned_lanes(const ir::Index& index) const;

  // An index that moves by one step from each lane to the next. Any other has a step of 0.
  struct Stride {
    int lanes = 0;
    int64_t step = 0;
    ir::Index start{};  // Lane 0.
  };
  Stride stride_of(const ir::Index& index) const;

  Val load(int array, const ir::Index& index);
  void store(int array, const ir::Index& index, Val value);

  struct Element {
    ir::Index position;
    Val value;
  };
  // Their positions differ by constants. Those that fill one another's gaps go in whole vectors.
  void store(int array, std::vector<Element> elements);

 private:
  Val position_of_lane(const Stride& stride, int lane);
  void store_interleaved(int array, std::span<const Element> elements);
  bool is_multiple(const ir::Index& index, int factor) const;
  Val emit_atom(int id);

  Builder& builder_;
  ir::IndexAlgebra& algebra_;
  bool is_gpu_;  // Where alignment matters.
  Memo<ir::Index> emitted_;
  absl::flat_hash_map<int, int> lanes_of_atom_;
  absl::flat_hash_map<int, ir::Index> lane_by_count_;
  std::vector<std::pair<ir::Index, int>> multiples_;
};

}  // namespace lazyfuse::codegen
