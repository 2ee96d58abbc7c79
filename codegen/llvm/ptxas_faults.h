// Keeps PTX clear of instructions that NVIDIA's assembler, which is in the driver, gets wrong.
#pragma once

#include <string>

namespace lazyfuse::codegen {

// LLVM turns the safe forms back into the others, so this edits its text.
std::string avoid_ptxas_faults(const std::string& ptx);

}  // namespace lazyfuse::codegen
