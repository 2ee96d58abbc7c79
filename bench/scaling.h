// How the host's time grows with the size of a graph.
#pragma once

#include <string>

namespace lazyfuse::bench {

// A table of the time to record, plan and run graphs of 1,000 to 100,000 ops on tiny tensors.
std::string scaling_table();

}  // namespace lazyfuse::bench
