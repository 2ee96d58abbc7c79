// How often, and at how many places, each value of a graph is needed.
#pragma once

#include <vector>

#include "ir/graph/graph.h"

namespace lazyfuse::passes {

// A value with this many users is stored, or planning and compiling it for each would take too
// long.
inline constexpr int kMostUses = 128;

// By how many ops each value's elements are needed, up to kMostUses. A broadcast counts double,
// and a slice by its share.
std::vector<int> count_uses(const ir::Graph& graph);

// How many times the stencil that follows each value would compute one of its elements: 9 for the
// operand of a 3 by 3 filter, however that is spelled. It is 1 or less where there is no stencil.
std::vector<double> count_taps(const ir::Graph& graph);

// Whether a tiled product reads each value, through views and casts alone.
std::vector<bool> find_factors(const ir::Graph& graph);

// Whether windows, or a reduction of rows or columns, read each value, through views and maps.
std::vector<bool> find_terms(const ir::Graph& graph);

// At how many stages each value is needed, up to a few. A product, scan, sort or scatter ends a
// stage, so readers at two stages cannot share a kernel.
std::vector<int> count_stages(const ir::Graph& graph);

// Whether each value lies on a long chain of maps, as the time steps of a simulation do. A step
// shows by moving elements, or by sharing a gradient. Computing one again computes those before it.
std::vector<bool> find_recurrences(const ir::Graph& graph, const std::vector<int>& uses);

// Whether each value goes into a nest's terms, and is as large as one matrix of those, as a mask
// is.
std::vector<bool> find_squares(const ir::Graph& graph);

}  // namespace lazyfuse::passes
