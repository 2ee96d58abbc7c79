// A nest is a product with a short inner dim, maps of its result, and a reduction or a second
// product of those, computed tile by tile. The first product's result, the square, is never stored.
// This is what the planner and the kernels both know about one.
#pragma once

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

// It keeps a tile of each square in registers.
inline constexpr size_t kMostSquares = 4;

// What a block holds: a factor for each square, and one for each nest that multiplies its terms.
struct NestFactors {
  std::vector<NestFactor> of_squares;
  std::vector<NestFactor> of_terms;
};

// The Op::tile_product values that the terms of some nests are made of, in order.
std::vector<Id> squares_of(const Graph& graph, std::span<const Id> nests);
NestFactors factors_of(const Graph& graph, std::span<const Id> nests);

// How far a GPU's block moves along the swept dim at each step, or 0 if its shared memory is too
// small.
int nest_step(const NestFactors& factors, const Target& target);

// Whether one kernel can compute these nests, and so each square once for all of them.
bool can_share_kernel(const Graph& graph, std::span<const Id> nests, const Target& target);

}  // namespace lazyfuse::ir
