// How far from its own place a map reads the results of other maps.
#pragma once

#include <absl/functional/function_ref.h>

#include <optional>
#include <vector>

#include "ir/plan/plan.h"

namespace lazyfuse::passes {

// Along one dim, bounds on the coordinate that is read, less the reader's.
struct Drift {
  ir::Range plain;
  ir::Range wrapped;  // The same, but for whole turns around the dim.
};

struct Tap {
  ir::Id source;
  std::vector<Drift> drifts;
};

// A map's domain without its dims of extent 1, and with the rows that its taps go by.
Shape real_dims(const ir::Graph& graph, const ir::Group& map);

// The reads of a map whose domain is seen in `shape`. It leaves out each value for which
// `shape_of` gives no shape, of that rank, to see it in.
std::vector<Tap> taps_of(const ir::Graph& graph, const ir::Group& map, const Shape& shape,
                         absl::FunctionRef<std::optional<Shape>(ir::Id)> shape_of);

// A map's domain is seen as `count` items of a batch. Gives the values of which an item reads more
// than its own part.
std::vector<ir::Id> reads_across_items(const ir::Graph& graph, const ir::Group& map, int64_t count);

// Whether each item of an Op::assemble's domain goes to that item's part of its result.
bool assembles_own_items(const ir::Graph& graph, ir::Id assembled, int64_t count);

}  // namespace lazyfuse::passes
