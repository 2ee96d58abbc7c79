// Chooses the short axes that a visit takes whole, in registers: xyz, the taps of a window, the
// halves of a `cat`. unroll.h then computes the values that have them piece by piece.
#pragma once

#include <vector>

#include "ir/graph/graph.h"
#include "ir/target.h"

namespace lazyfuse::passes {

struct Unrolling {
  ir::Pieces pieces;          // One, if the value is only computed whole.
  ir::Pieces terms{};         // For a reduction or a sort, those of its operand.
  bool is_assembled = false;  // It is stored from its pieces.
};

// For each value; or nothing, if no value has pieces.
std::vector<Unrolling> find_short_axes(const ir::Graph& graph, const ir::Target& target);

}  // namespace lazyfuse::passes
