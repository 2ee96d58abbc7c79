// The functions of C's <math.h>: libdevice's on a GPU, and on the CPU SLEEF's, libm's or our own.
#pragma once

#include "codegen/llvm/builder.h"

namespace lazyfuse::codegen {

// On float32 or float64.
Value* library_math(LlvmBuilder& b, ir::Op op, DType dtype, const Values& operands);

// A function by its name, lane by lane, from libdevice or from libm.
Value* call_scalar(LlvmBuilder& b, const char* function, DType dtype, const Values& operands);

}  // namespace lazyfuse::codegen
