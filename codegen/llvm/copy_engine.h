// The instructions of kernel IR that use TMA, and the mbarriers that tell when it is done.
#pragma once

#include "codegen/llvm/memory.h"

namespace lazyfuse::codegen {

class CopyEngine {
 public:
  CopyEngine(LlvmBuilder& builder, Memory& memory) : b_(builder), memory_(memory) {}

  static void describe_map(llvm::Argument& parameter);
  void bind(Values maps, Value* signals);
  void open_signal(int number);  // In one thread, and before a barrier.

  void expect(Value* signal, uint64_t bytes);
  void copy(const ir::Instruction& copy, const Values& operands);
  void wait(Value* signal, Value* turn);

 private:
  Value* address_of(Value* signal);
  void assemble(const char* text, const char* constraints, const Values& inputs);

  LlvmBuilder& b_;
  Memory& memory_;
  Values maps_;
  Value* signals_ = nullptr;
};

}  // namespace lazyfuse::codegen
