#include "codegen/llvm/copy_engine.h"

#include <llvm/IR/InlineAsm.h>

namespace lazyfuse::codegen {

// The engine reads a map where the launch has put it, so no thread may get a copy.
void CopyEngine::describe_map(llvm::Argument& parameter) {
  llvm::LLVMContext& context = parameter.getContext();
  llvm::AttrBuilder attributes(context);
  attributes.addByValAttr(
      llvm::ArrayType::get(llvm::Type::getInt8Ty(context), ir::TensorMap::kEncodedBytes));
  attributes.addAlignmentAttr(ir::TensorMap::kAlignment);
  attributes.addAttribute("nvvm.grid_constant");
  parameter.addAttrs(attributes);
}

void CopyEngine::bind(Values maps, Value* signals) {
  maps_ = std::move(maps);
  signals_ = signals;
}

// The fence shows it to the engine.
void CopyEngine::open_signal(int number) {
  assemble("mbarrier.init.shared::cta.b64 [$0], 1;\n\tfence.proxy.async.shared::cta;", "r",
           {address_of(b_.getInt32(number))});
}

void CopyEngine::expect(Value* signal, uint64_t bytes) {
  assemble("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r",
           {address_of(signal), b_.getInt32(bytes)});
}

void CopyEngine::copy(const ir::Instruction& copy, const Values& operands) {
  Values inputs = operands;
  inputs[0] = b_.CreatePtrToInt(memory_.address(copy, operands[0], 0), b_.getInt32Ty());
  inputs[1] = address_of(operands[1]);
  inputs[2] = maps_[llvm::cast<llvm::ConstantInt>(operands[2])->getZExtValue()];
  assemble(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[$0], [$2, {$3, $4, $5, $6}], [$1];",
      "r,r,l,r,r,r,r", inputs);
}

// A try gives up after a while.
void CopyEngine::wait(Value* signal, Value* turn) {
  assemble(
      "{\n\t.reg .pred done;\n"
      "AGAIN:\n\tmbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1;\n"
      "\t@!done bra AGAIN;\n\t}",
      "r,r", {address_of(signal), b_.CreateAnd(turn, 1)});
}

Value* CopyEngine::address_of(Value* signal) {
  return b_.CreatePtrToInt(b_.CreateGEP(b_.getInt64Ty(), signals_, signal), b_.getInt32Ty());
}

void CopyEngine::assemble(const char* text, const char* constraints, const Values& inputs) {
  llvm::SmallVector<llvm::Type*> parameters;
  for (const Value* input : inputs) parameters.push_back(input->getType());
  auto* signature = llvm::FunctionType::get(b_.getVoidTy(), parameters, false);
  const std::string all = std::string(constraints) + ",~{memory}";
  b_.CreateCall(llvm::InlineAsm::get(signature, text, all, true), inputs)->setConvergent();
}

}  // namespace lazyfuse::codegen
