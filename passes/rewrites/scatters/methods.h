// Ways to compute a scatter that give the same bits however threads race. Each takes the
// scatter, whose operands are in the graph already, and gives its replacement.
#pragma once

#include "ir/target.h"
#include "passes/rewrite.h"

namespace lazyfuse::passes {

// For integers, under add, min or max: with atomics, or in parts that have bins of their own.
ir::Id scatter_integers(GraphBuilder& graph, const ir::Value& scatter, const ir::Target& target);

// A min or max of floats, as one of integers.
ir::Id extreme_of_bits(GraphBuilder& graph, const ir::Value& scatter, const ir::Target& target);

// A sum of floats, as sums of integers.
bool fits_fixed_point(const ir::Value& values);
ir::Id sum_in_fixed_point(GraphBuilder& graph, const ir::Value& scatter, const ir::Target& target);

// `distinct` is the shape of the positions, with 1 for each dim along which they only repeat.
ir::Id scatter_by_sorting(GraphBuilder& graph, const ir::Value& scatter, const Shape& distinct);

// A CPU's sum of many floats in few bins.
bool is_better_in_parts(const ir::Value& scatter, const ir::Value& values);
ir::Id sum_in_parts(GraphBuilder& graph, const ir::Value& scatter);

}  // namespace lazyfuse::passes
