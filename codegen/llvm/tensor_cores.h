// The instructions of kernel IR that a warp runs on whole matrices.
#pragma once

#include "codegen/llvm/builder.h"

namespace lazyfuse::codegen {

Value* emit_load_matrices(LlvmBuilder& b, const ir::Instruction& load, Value* row);
Value* emit_mma(LlvmBuilder& b, DType dtype, const Values& operands);

}  // namespace lazyfuse::codegen
