// The instructions of kernel IR that four warps run together. LLVM has no intrinsic for wgmma.
#pragma once

#include <llvm/ADT/SetVector.h>

#include "codegen/llvm/memory.h"

namespace lazyfuse::codegen {

class WarpGroups {
 public:
  WarpGroups(const ir::Kernel& kernel, LlvmBuilder& builder, Memory& memory);

  Value* panels(const ir::Instruction& panels, Value* index);
  void multiply(const ir::Instruction& product, const Values& operands);
  void wait(uint64_t unfinished);

  // Before a barrier. Tensor cores read shared memory by another path than threads write it.
  void publish_stores();

 private:
  Values assemble(const std::string& text, int sums, const Values& inputs, const Values& before);
  Values read_sums(llvm::ArrayRef<Value*> variables);
  void write_sums(llvm::ArrayRef<Value*> variables, llvm::ArrayRef<Value*> sums);

  const ir::Kernel& kernel_;
  const bool threads_fill_panels_;
  LlvmBuilder& b_;
  Memory& memory_;
  llvm::SetVector<Value*> unfinished_;  // Variables.
};

}  // namespace lazyfuse::codegen
