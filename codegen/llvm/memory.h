// The instructions of kernel IR that reach its arrays.
#pragma once

#include "codegen/llvm/builder.h"

namespace lazyfuse::codegen {

// NVPTX's address spaces.
inline constexpr unsigned kGlobal = 1;
inline constexpr unsigned kShared = 3;

class Memory {
 public:
  Memory(const ir::Kernel& kernel, LlvmBuilder& builder)
      : kernel_(kernel), gpu_(builder.target.is_gpu()), b_(builder) {}

  void bind(Value* start) { arrays_.push_back(start); }  // Of the next array.
  Value* address(const ir::Instruction& access, Value* index, int lane);

  Value* load(const ir::Instruction& access, Value* index);
  void store(const ir::Instruction& access, Value* index, Value* value);
  void async_copy(const ir::Instruction& access, Value* index, Value* source_index,
                  Value* is_wanted);  // With its load.
  void wait_copies(uint64_t unfinished);
  void prefetch(const ir::Instruction& access, Value* index);
  Value* await(const ir::Instruction& access, Value* index);
  Value* atomic(const ir::Instruction& access, Value* index, Value* value);

  void finish();  // Before the kernel returns.

 private:
  // How a load or store is cut into machine accesses.
  struct Pieces {
    int lanes;  // In each.
    llvm::Align alignment;
    bool is_volatile;
  };

  Pieces cut(const ir::Instruction& access, const Value* index, int lanes) const;
  Value* load_through_words(ir::Type type, Value* from);
  Value* load_read_only(llvm::Type* type, Value* from, bool overwritable);
  void stream(Value* bits, Value* to, int alignment);

  const ir::Kernel& kernel_;
  const bool gpu_;
  LlvmBuilder& b_;
  Values arrays_;
};

}  // namespace lazyfuse::codegen
