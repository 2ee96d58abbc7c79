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

}  // namespace lazyfuse::runtime
