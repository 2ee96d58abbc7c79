// Follows the rows and columns of squares through maps, reshapes and transpositions.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph/graph.h"
#include "passes/cost_model.h"

namespace lazyfuse::passes {

// A reduction or a product that sums a square's rows or columns away.
struct Sink {
  int operand = 0;           // The square.
  bool sweeps_rows = false;  // It keeps the columns.
};

struct Squares {
  // For a square or a map of one, [batch, rows, columns] in the order of its elements. For any
  // other value it has no dims.
  std::vector<Shape> frames;
  std::vector<std::optional<Sink>> sinks;  // Those that are to become nests.
};

Squares follow_squares(const ir::Graph& graph, const ir::Target& target, const CodeLimits& limits);

}  // namespace lazyfuse::passes
