// Code::dot, in the instructions of x86.
#pragma once

#include "codegen/llvm/builder.h"

namespace lazyfuse::codegen {

Value* emit_dot(LlvmBuilder& b, ir::Type sums, const Values& operands);

}  // namespace lazyfuse::codegen
