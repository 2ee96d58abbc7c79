// The maps of a GPU's nest, which turn a warp's band of each square into one of each nest's terms.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <vector>

#include "codegen/shapes/nest/broadcasts.h"

namespace lazyfuse::codegen {

inline constexpr int kEight = 8;  // A thread has two rows so far apart, and two of so many columns.

// One vector of four for each 8 columns: the thread's two columns of its first row, then of its
// second.
using Band = std::vector<Val>;

class Terms {
 public:
  // The thread's first row is of the tile, and its first column of each 8.
  Terms(const Job& job, const Tile& tile, const Broadcasts& broadcasts, Val row, Val column,
        int lanes);

  // A gate is a select whose condition is the same throughout each tile, so that it can be a
  // branch. These are the conditions of a step. They may come from memory, so ask early.
  std::vector<Val> conditions(Val start) const;

  // Past the last row or column, a thread computes the nearest term. Such columns become neutral.
  // The step's columns lie at `spot` of the slabs of broadcasts.
  std::vector<Band> compute(const std::vector<Band>& squares, const std::vector<Val>& conditions,
                            Val start, Val spot) const;

 private:
  // Neighbours in one of the thread's rows.
  struct Run {
    ir::Place place;
    Val spot;
    std::optional<Val> is_inside;
    int vector;  // Of a band.
    int first_lane;
  };

  bool is_gate(ir::Id id) const;
  std::vector<Run> runs_of(size_t vectors, Val start, Val spot) const;
  void each_run(const std::vector<Run>& runs, absl::FunctionRef<void(size_t)> body) const;
  Val at(ir::Id id, const ir::Place& place) const;
  Val operand_at(ir::Id id, int operand, const ir::Place& place) const;
  Band to_band(const std::vector<Run>& runs, const std::vector<Val>& values) const;

  const Job& job_;
  const Factor& terms_;  // The leader's.
  Writer& writer_;
  const Broadcasts& broadcasts_;
  Val column_;
  int lanes_;                      // Of a run.
  std::array<ir::Index, 2> rows_;  // The thread's, in the matrix.
  std::vector<ir::Id> gates_;
  absl::flat_hash_map<ir::Id, size_t> gates_before_;  // How many must come before each map.
};

}  // namespace lazyfuse::codegen
