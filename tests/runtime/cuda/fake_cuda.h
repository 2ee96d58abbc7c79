// A libcuda.so.1 with two GPUs, for a test to watch and to break. Memory works, but kernels are
// only checked and counted. One thread at a time may call it.
//
// Any program can run on it. FAKE_CUDA_GPU then names the target that it describes, and it writes
// the PTX that it is given into the folder FAKE_CUDA_PTX.
#pragma once

#include <cuda.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ir/target.h"

namespace fake {

// It takes no memory before it is written, so that a real model fits.
struct Block {
  explicit Block(size_t bytes);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block();

  size_t size;
  char* data;
};

struct Machine {
  int version = 13000;
  int gpus = 2;
  lazyfuse::ir::Target target{90, 16, 99999, 46, 1536, 64};
  CUresult init_result = CUDA_SUCCESS;
  CUresult retain_result = CUDA_SUCCESS;
  int resets = 0;  // Each gives the primary contexts new ids.

  size_t memory = 1 << 30;
  bool pages = false;       // As under WSL, an allocation succeeds past the end of the memory.
  size_t module_bytes = 0;  // What must be free to load a kernel.

  // Every call that needs a context gives `failure`, once `calls_before_failure` have passed.
  CUresult failure = CUDA_SUCCESS;
  int calls_before_failure = 0;
  bool fails_once = false;
  std::string failed_call;

  CUstream captured = nullptr;
  int captures = 0;              // The number of the one under way.
  bool captured_blocks = false;  // The legacy default stream waits for it.
  bool busy = false;             // No event has passed.

  std::array<int, 2> retained{};
  std::array<int, 2> launches{};
  std::map<CUdeviceptr, Block> blocks;
  int events = 0;
  int graphs = 0;  // Executable ones.
  int graph_launches = 0;
  int graph_changes = 0;
  int early_starts = 0;            // Launches and nodes that may begin before the last has ended.
  size_t graph_bytes = 0;          // What must be free to make one executable.
  std::vector<uint64_t> launched;  // The last one's blocks, threads, shared bytes and arguments.
  std::function<void()> on_launch;
  std::vector<std::string> orders;      // What streams were told.
  std::vector<std::string> complaints;  // Calls that a real driver would not forgive.

  size_t allocated() const;
  size_t free() const { return memory - std::min(memory, allocated()); }
};

Machine& machine();

// A libcublasLt.so.13 on that machine, which computes nothing.
struct Cublaslt {
  size_t handle_bytes = 0;  // What must be free to create a handle.
  int heuristic_status = 0;
  int64_t refused_extent = 0;  // The status is only for products with a side of this length.
  int products = 0;
};

Cublaslt& cublaslt();

CUstream new_stream(const std::string& name, int gpu = 0);

// Destroys every graph that has been captured.
void destroy_captures();

// Whether this thread has the context and the capture mode that it began with.
bool is_left_as_found();

}  // namespace fake
