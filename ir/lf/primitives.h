// What each primitive of an .lf file takes and gives.
#pragma once

#include "ir/graph/graph.h"
#include "ir/lf/syntax.h"

namespace lazyfuse::ir::lf {

// Throws Mistake unless the definition is well typed. A scalar gets its bits as a literal does, and
// no value gets its number in the graph.
Value make_value(const Definition& definition, Ids operands, const Graph& graph);

}  // namespace lazyfuse::ir::lf
