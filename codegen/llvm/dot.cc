#include "codegen/llvm/dot.h"

#include <llvm/IR/IntrinsicsX86.h>

namespace lazyfuse::codegen {

namespace x86 = llvm::Intrinsic;

Value* emit_dot(LlvmBuilder& b, ir::Type sums, const Values& operands) {
  const int bytes = b.target.vector_bytes;
  if (b.target.has_dot_products && bytes == 64) {
    return b.call_with_bits(
        sums.dtype == float32 ? x86::x86_avx512bf16_dpbf16ps_512 : x86::x86_avx512_vpdpwssd_512,
        {operands[2], operands[0], operands[1]});
  }
  const x86::ID pairs = bytes == 64   ? x86::x86_avx512_pmaddw_d_512
                        : bytes == 32 ? x86::x86_avx2_pmadd_wd
                                      : x86::x86_sse2_pmadd_wd;
  return b.CreateAdd(operands[2], b.call_with_bits(pairs, {operands[0], operands[1]}));
}

}  // namespace lazyfuse::codegen
