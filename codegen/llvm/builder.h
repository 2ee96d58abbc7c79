// LLVM's instruction builder, with our types and with vectors that may have one lane.
#pragma once

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include "ir/kernel/kernel.h"
#include "ir/target.h"

namespace lazyfuse::codegen {

using llvm::Value;
using Values = llvm::SmallVector<Value*, 8>;

inline int lanes_of(const Value* value) {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
  return vector != nullptr ? static_cast<int>(vector->getNumElements()) : 1;
}

// One lane is a plain scalar.
inline llvm::Type* vector_of(llvm::Type* element, int lanes) {
  return lanes == 1 ? element : llvm::FixedVectorType::get(element, lanes);
}

// A constant of the same type as `like`.
inline Value* integer(const Value* like, int64_t number) {
  return llvm::ConstantInt::getSigned(like->getType(), number);
}
inline Value* real(const Value* like, double number) {
  return llvm::ConstantFP::get(like->getType(), number);
}

class LlvmBuilder : public llvm::IRBuilder<> {
 public:
  LlvmBuilder(llvm::Module& module, const ir::Target& target)
      : IRBuilder(module.getContext()), module(module), target(target) {}

  // The CPU holds 16-bit floats as integers: its own conversion to bfloat16 flushes denormals.
  llvm::Type* register_type(ir::Type type) {
    return vector_of(element_type(type.dtype), type.lanes);
  }

  // Unsigned integers as wide as the elements are in memory.
  llvm::Type* bits_type(ir::Type type) {
    return vector_of(getIntNTy(ir::bit_width(type.dtype)), type.lanes);
  }

  Value* to_bits(Value* value, DType dtype) {
    return CreateZExtOrBitCast(value, bits_type({dtype, lanes_of(value)}));
  }

  Value* from_bits(Value* bits, DType dtype) {
    if (dtype == bool_) return CreateIsNotNull(bits);
    return CreateBitCast(bits, register_type({dtype, lanes_of(bits)}));
  }

  Value* constant(ir::Bits bits, ir::Type type) {
    return from_bits(llvm::ConstantInt::get(bits_type(type), bits), type.dtype);
  }

  Value* splat(Value* scalar, int lanes) {
    return lanes == 1 ? scalar : CreateVectorSplat(lanes, scalar);
  }

  Value* extract(Value* value, int first, int lanes = 1) {
    if (lanes == lanes_of(value)) return value;
    if (lanes == 1) return CreateExtractElement(value, first);
    return CreateShuffleVector(value, llvm::createSequentialMask(first, lanes, 0));
  }

  // Joins scalars, or vectors of one type.
  Value* join(llvm::ArrayRef<Value*> parts) {
    if (parts.size() == 1) return parts[0];
    if (lanes_of(parts[0]) > 1) return llvm::concatenateVectors(*this, parts);
    Value* whole =
        llvm::PoisonValue::get(vector_of(parts[0]->getType(), static_cast<int>(parts.size())));
    for (size_t lane = 0; lane < parts.size(); ++lane) {
      whole = CreateInsertElement(whole, parts[lane], lane);
    }
    return whole;
  }

  // Gives each argument the type that the intrinsic likes.
  Value* call_with_bits(llvm::Intrinsic::ID intrinsic, Values arguments) {
    llvm::Function* function = llvm::Intrinsic::getOrInsertDeclaration(&module, intrinsic);
    for (const llvm::Argument& parameter : function->args()) {
      Value*& argument = arguments[parameter.getArgNo()];
      argument = CreateBitCast(argument, parameter.getType());
    }
    return CreateCall(function, arguments);
  }

  llvm::BasicBlock* new_block(const char* name) {
    return llvm::BasicBlock::Create(getContext(), name, GetInsertBlock()->getParent());
  }

  // All the threads of a launch.
  llvm::SyncScope::ID launch_scope() {
    return getContext().getOrInsertSyncScopeID(target.is_gpu() ? "device" : "");
  }

  llvm::DenseMap<Value*, Value*> rounded_from;  // For 16-bit floats on a GPU, the float32s.
  llvm::Module& module;
  const ir::Target target;

 private:
  llvm::Type* element_type(DType dtype) {
    switch (dtype) {
      case bool_: return getInt1Ty();
      case float16: return target.is_gpu() ? getHalfTy() : getInt16Ty();
      case bfloat16: return target.is_gpu() ? getBFloatTy() : getInt16Ty();
      case float32: return getFloatTy();
      case float64: return getDoubleTy();
      default: return getIntNTy(ir::bit_width(dtype));
    }
  }
};

inline Value* magnitude(LlvmBuilder& b, Value* x) {
  return b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x);
}

}  // namespace lazyfuse::codegen
