// NVIDIA's math library for GPUs, embedded at build time.
#pragma once

#include <string_view>

namespace lazyfuse::codegen {

std::string_view libdevice_bitcode();

}  // namespace lazyfuse::codegen
