// From kernel IR to code that a device can load, through LLVM. Any thread may call these.
#pragma once

#include <string>

#include "ir/kernel/kernel.h"
#include "ir/target.h"

namespace lazyfuse::codegen {

ir::Target host_target();

// PTX for a GPU, or a relocatable object for the CPU.
std::string compile(const ir::Kernel& kernel, const ir::Target& target);

// The optimised LLVM IR from which compile() makes that.
std::string llvm_ir(const ir::Kernel& kernel, const ir::Target& target);

}  // namespace lazyfuse::codegen
