// About how many registers a kernel needs, before a compiler has seen it.
#pragma once

#include "ir/kernel/kernel.h"

namespace lazyfuse::ir {

// The most words of 32 bits that a GPU's thread holds at once, if it keeps the kernel's order.
int register_pressure(const Kernel& kernel);

}  // namespace lazyfuse::ir
