// The jobs that are timed. peers.py has the same ones for PyTorch and JAX.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "lazyfuse/tensor.h"

namespace lazyfuse::bench {

using Tensors = std::vector<Tensor>;

// Records one call on the inputs and returns its results. It may carry state to its next call.
using Job = std::function<Tensors(const Tensors& inputs)>;

struct Workload {
  std::string name;
  int64_t fewest_bytes;  // That any implementation must move.
  std::function<Tensors()> make_inputs;
  Job job;
  int64_t flops = 0;           // Given where arithmetic bounds the job, and not memory.
  bool returns_state = false;  // Its results must be let go, or its next call copies them.
};

// `shrink` divides each leading dim.
std::vector<Workload> workloads(int64_t shrink);

// A large matrix product in each dtype.
std::vector<Workload> products(int64_t shrink);

// Awkward sizes, offsets and dtypes, none of which should fall far below the speed of a copy.
std::vector<Workload> sweep(int64_t shrink);

}  // namespace lazyfuse::bench
