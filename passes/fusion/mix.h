// Hashes of paths through a graph, and of the forms of kernels.
#pragma once

#include <cstdint>

namespace lazyfuse::passes {

// The same in every process, unlike absl::Hash, since plans must repeat.
inline uint64_t mix(uint64_t state, uint64_t word) {
  state = (state + word + 1) * 0x9e3779b97f4a7c15;
  return state ^ (state >> 29);
}

}  // namespace lazyfuse::passes
