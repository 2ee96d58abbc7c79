#include "codegen/llvm/tensor_cores.h"

#include <llvm/IR/IntrinsicsNVPTX.h>

namespace lazyfuse::codegen {
namespace {

namespace nvvm = llvm::Intrinsic;

Values words_of(LlvmBuilder& b, Value* vector) {
  const auto count = static_cast<int>(vector->getType()->getPrimitiveSizeInBits() / 32);
  Value* all = b.CreateBitCast(vector, b.bits_type({uint32, count}));
  Values words;
  for (int word = 0; word < count; ++word) words.push_back(b.extract(all, word));
  return words;
}

Values fields_of(LlvmBuilder& b, Value* structure) {
  Values fields;
  for (unsigned i = 0; i < structure->getType()->getStructNumElements(); ++i) {
    fields.push_back(b.CreateExtractValue(structure, i));
  }
  return fields;
}

Values call(LlvmBuilder& b, nvvm::ID intrinsic, Values arguments, const Values& sums) {
  arguments.append(sums);
  return fields_of(b, b.call_with_bits(intrinsic, arguments));
}

nvvm::ID whole_mma(DType dtype) {
  switch (dtype) {
    case float16: return nvvm::nvvm_mma_m16n8k16_row_col_f32_f32;
    case bfloat16: return nvvm::nvvm_mma_m16n8k16_row_col_bf16;
    case int8: return nvvm::nvvm_mma_m16n8k32_row_col_s8;
    default: return nvvm::nvvm_mma_m16n8k32_row_col_u8;
  }
}

}  // namespace

Value* emit_load_matrices(LlvmBuilder& b, const ir::Instruction& load, Value* row) {
  const nvvm::ID intrinsic = load.code == ir::Code::load_transposed
                                 ? nvvm::nvvm_ldmatrix_sync_aligned_m8n8_x4_trans_b16
                                 : nvvm::nvvm_ldmatrix_sync_aligned_m8n8_x4_b16;
  Value* words = b.join(fields_of(b, b.CreateIntrinsic(intrinsic, {row->getType()}, {row})));
  return b.CreateBitCast(words, b.register_type(load.type));
}

Value* emit_mma(LlvmBuilder& b, DType dtype, const Values& operands) {
  const Values x = words_of(b, operands[0]);
  const Values y = words_of(b, operands[1]);
  const Values sums = words_of(b, operands[2]);
  if (b.target.sm >= 80) {
    return b.join(call(b, whole_mma(dtype), {x[0], x[1], x[2], x[3], y[0], y[1]}, sums));
  }
  constexpr nvvm::ID kHalf = nvvm::nvvm_mma_m16n8k8_row_col_f32_f32;
  return b.join(call(b, kHalf, {x[2], x[3], y[1]}, call(b, kHalf, {x[0], x[1], y[0]}, sums)));
}

}  // namespace lazyfuse::codegen
