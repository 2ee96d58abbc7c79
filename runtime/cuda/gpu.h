// NVIDIA GPUs as devices. Each works in its primary context.
#pragma once

#include <memory>

#include "runtime/backend.h"

namespace lazyfuse::runtime {

int gpu_count();

// Its name, compute capability, memory and driver, in one line.
std::string describe_gpu(int index);

// Whether the machine shows signs of a GPU, be it usable or not.
bool gpu_expected();

// Throws DeviceError, saying why, if the GPU is missing or too old. Its context is not created
// before it is needed.
std::unique_ptr<Backend> open_gpu(int index);

// For tests: GPUs that are opened from now on take this one's plans and PTX, which they can run if
// it is no newer and has no more shared memory.
void impersonate_gpu(const ir::Target& target);

}  // namespace lazyfuse::runtime
