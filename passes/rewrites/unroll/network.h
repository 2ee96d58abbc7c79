// Sorts a few tensors against one another, element by element, with a fixed network of comparisons.
#pragma once

#include "passes/rewrite.h"

namespace lazyfuse::passes {

// The nth result says which of the keys is the nth smallest, as an Op::argsort would. The keys have
// one shape, and at most 32 bits.
ir::Ids sort_by_network(GraphBuilder& graph, const ir::Value& argsort, const ir::Ids& keys);

}  // namespace lazyfuse::passes
