// A nest is a product with a short inner dim, maps of its result, and a reduction or a second
// product of those, computed tile by tile. The first product's result, the square, is never stored.
// This is what the planner and the kernels both know about one.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph/graph.h"
#include "ir/target.h"

namespace lazyfuse::ir {

// Whether each value is an Op::tile_product or a map of one, which only a nest can compute.
std::vector<bool> find_nested(const Graph& graph);

// A factor that a nest's block holds tiles of.
struct NestFactor {
  DType dtype;
  int64_t width;  // Of the dim that is neither kept nor swept.

  int slab_width() const;
};

// A GPU's block also holds so many values for each of its columns.
inline constexpr size_t kMostNestColumns = 6;

// How far a GPU's block moves along the swept dim at each step, or 0 if its shared memory is too
// small. It has a factor for each of its tile products, and perhaps one for its terms.
int nest_step(std::span<const NestFactor> products, std::optional<NestFactor> last,
              const Target& target);

}  // namespace lazyfuse::ir
