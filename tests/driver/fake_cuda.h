// A libcuda.so.1 with two GPUs, for a test to watch and to break. Memory works, but kernels are
// only checked and counted. One thread at a time may call it.
#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace fake {

struct Machine {
  int version = 13000;
  int gpus = 2;
  int capability = 90;
  CUresult init_result = CUDA_SUCCESS;

  // Every call that needs a context gives `failure`, once `calls_before_failure` have passed.
  CUresult failure = CUDA_SUCCESS;
  int calls_before_failure = 0;
  bool fails_once = false;
  std::string failed_call;

  CUstream captured = nullptr;
  bool busy = false;  // No event has passed.

  std::array<int, 2> retained{};
  std::array<int, 2> launches{};
  std::map<CUdeviceptr, std::string> blocks;
  int events = 0;
  std::vector<uint64_t> launched;   // The last one's blocks, threads, shared bytes and arguments.
  std::vector<std::string> orders;  // What streams were told.
  std::vector<std::string> complaints;  // Calls that a real driver would not forgive.
};

Machine& machine();

CUstream new_stream(const std::string& name, int gpu = 0);

// Whether this thread has the context and the capture mode that it began with.
bool is_left_as_found();

}  // namespace fake
