// Turns indices into registers and memory accesses. Every size in an index becomes a parameter.
#pragma once

#include <optional>

#include "codegen/parts/builder.h"
#include "ir/index/access.h"

namespace lazyfuse::codegen {

// Thrown where an index needs a value that 32 bits may not hold, though its tensors are small.
struct NeedsWideIndices {};

class Indexer {
 public:
  Indexer(Builder& builder, ir::IndexAlgebra& algebra, bool alignment_matters)
      : builder_(builder), algebra_(algebra), alignment_matters_(alignment_matters) {}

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

  Val load(int array, const ir::Index& index);
  void store(int array, const ir::Index& index, Val value);

 private:
  // The lanes of an index that moves by `step` from each to the next; else 0.
  int lanes_with_step(const ir::Index& index, int step) const;
  bool is_multiple(const ir::Index& index, int factor) const;
  Val emit_atom(int id);

  Builder& builder_;
  ir::IndexAlgebra& algebra_;
  bool alignment_matters_;
  Memo<ir::Index> emitted_;
  absl::flat_hash_map<int, int> lanes_of_atom_;
  absl::flat_hash_map<int, ir::Index> lane_by_count_;
  std::vector<std::pair<ir::Index, int>> multiples_;
};

}  // namespace lazyfuse::codegen
