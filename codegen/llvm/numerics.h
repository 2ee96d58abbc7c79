// The elementwise ops in LLVM IR, each with exactly its meaning in ir/op.h.
#pragma once

#include "codegen/llvm/builder.h"

namespace lazyfuse::codegen {

// `from` is the dtype of the last operand, and `to` that of the result. A lane's bits do not
// depend on how many lanes there are, or on the other lanes.
Value* emit_elementwise(LlvmBuilder& builder, ir::Op op, DType from, DType to,
                        const Values& operands);

}  // namespace lazyfuse::codegen
