// How the host's time grows with the size of a graph.
#pragma once

namespace lazyfuse::bench {

// Prints the time to record, plan and run graphs of 1,000 to 100,000 ops on tiny tensors.
void print_scaling();

}  // namespace lazyfuse::bench
