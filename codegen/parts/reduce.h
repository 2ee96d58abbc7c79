// The parts that every reduction is made of: within a thread, across threads, and across blocks.
// Each combines in an order that the launch's sizes fix.
#pragma once

#include <optional>
#include <span>

#include "codegen/parts/builder.h"

namespace lazyfuse::codegen {

// What one thread has gathered so far.
struct Partial {
  ir::Op combine;
  Val value;
  bool is_pair = false;  // A float32 sum, as a packed FloatPair.

  Val combined(Val a, Val b) const;  // Of two values like its own.
  Val result(DType dtype) const;
};

// In which to combine very many values.
inline DType long_total_dtype(ir::Op combine, DType dtype) {
  return combine == ir::Op::add && dtype == float32 ? float64 : dtype;
}

Val combine_lanes(ir::Op combine, Val vector, int lanes_left = 1);

class Accumulator {
 public:
  // With more than one lane, each is a reduction of its own. Otherwise all lanes go into one.
  Accumulator(Builder& builder, ir::Op combine, ir::Type type, int vector_lanes = 1);
  // Of a float32 sum, as accurate as one in float64 but without any.
  static Accumulator in_pairs(Builder& builder);

  void add(Val value, std::optional<Val> valid = {});  // Its dtype may be narrower.
  Partial partial() const;

 private:
  Builder& builder_;
  ir::Op combine_;
  bool is_pair_ = false;
  Val total_;
  std::optional<Val> vector_total_;  // A CPU adds whole vectors, and combines their lanes last.
};

// Combines scalars among each run of `team` neighbouring threads, a power of two that is at least
// `least_team`. Every thread gets its team's result. A barrier must come before this runs again.
void reduce_teams(Builder& builder, std::span<Partial> partials, Val team, int least_team);

// Combines a scalar among each run of `team` threads of a warp, each of which gets the result.
Val reduce_warp(Builder& builder, Partial partial, int team);

// Combines vectors, lane by lane, among the threads that lie a multiple of `stride` apart. The
// first of them is thread `member`. Every thread gets the result.
void reduce_strided(Builder& builder, std::span<Partial> partials, Val stride, Val member);

// Combines scalars among all threads of all blocks. One thread, of the block that finishes last,
// then calls `use`.
void reduce_launch(Builder& builder, std::span<Partial> partials, int64_t blocks,
                   absl::FunctionRef<void()> use);

}  // namespace lazyfuse::codegen
