// Pending work with its loops, which no single plan shows.
#pragma once

#include <span>

#include "ir/lf/lf.h"

namespace lazyfuse::frontend {

// The roots are its outputs. If `inputs` is given, it gets the evaluated node of each Op::input.
ir::Listing whole_listing(std::span<const ir::NodeRef> roots,
                          std::vector<ir::NodeRef>* inputs = nullptr);

// Writes that listing where LAZYFUSE_DUMP says, if anywhere.
void dump_loops(std::span<const ir::NodeRef> roots);

}  // namespace lazyfuse::frontend
