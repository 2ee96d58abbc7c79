// From kernel IR to LLVM IR.
#pragma once

#include "ir/kernel/kernel.h"
#include "ir/target.h"

namespace llvm {
class Module;
}

namespace lazyfuse::codegen {

// Adds the entry of a verified kernel to the module, with declarations of the math that it calls.
void emit(const ir::Kernel& kernel, const ir::Target& target, llvm::Module& module);

}  // namespace lazyfuse::codegen
