#include "codegen/llvm/memory.h"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/PatternMatch.h>

#include <algorithm>

namespace lazyfuse::codegen {

using ir::Instruction;
using ir::Space;

// A GPU has no unaligned vector access. Spelling out the scalars also keeps LLVM from merging
// such an access with an aligned one in another branch, at the weaker alignment.
Memory::Pieces Memory::cut(const Instruction& access, const Value* index, int lanes) const {
  const ir::Array& array = kernel_.arrays[access.immediate];
  const int size = static_cast<int>(element_size(array.dtype));
  if (lanes_of(index) > 1 || (gpu_ && !access.aligned)) lanes = 1;
  if (gpu_) lanes = std::min(lanes, b_.target.vector_bytes / size);
  const int alignment = access.aligned ? std::min(lanes * size, ir::kArrayAlignment) : size;
  return {lanes, llvm::Align(alignment), array.space == Space::exchange};
}

Value* Memory::address(const Instruction& access, Value* index, int lane) {
  if (lanes_of(index) > 1) return address(access, b_.extract(index, lane), 0);
  llvm::Type* element = b_.bits_type({kernel_.arrays[access.immediate].dtype});
  // A constant term belongs in the instruction. LLVM leaves it out, in case the sum wraps.
  using namespace llvm::PatternMatch;
  Value* rest = nullptr;
  llvm::ConstantInt* term = nullptr;
  if (kernel_.arrays[access.immediate].space == Space::shared &&
      match(index, m_Add(m_Value(rest), m_ConstantInt(term)))) {
    Value* base = b_.CreateGEP(element, arrays_[access.immediate], rest);
    return b_.CreateGEP(element, base, b_.getInt64(term->getSExtValue() + lane));
  }
  Value* position = b_.CreateZExt(index, b_.getInt64Ty(), "", /*IsNonNeg=*/true);
  Value* first = b_.CreateInBoundsGEP(element, arrays_[access.immediate], position);
  return lane == 0 ? first : b_.CreateConstInBoundsGEP1_32(element, first, lane);
}

Value* Memory::load(const Instruction& access, Value* index) {
  const auto [dtype, lanes] = access.type;
  const Pieces pieces = cut(access, index, lanes);
  const ir::Array& array = kernel_.arrays[access.immediate];
  const bool read_only = gpu_ && array.space == Space::input;
  const int64_t size = element_size(dtype);
  const bool is_shared = gpu_ && array.space == Space::shared;
  if ((read_only || is_shared) && !access.aligned && lanes_of(index) == 1 && size < 4 &&
      lanes * size >= 8) {
    return b_.from_bits(load_through_words(access.type, address(access, index, 0)), dtype);
  }
  llvm::Type* type = b_.bits_type({dtype, pieces.lanes});
  Values parts;
  for (int lane = 0; lane < lanes; lane += pieces.lanes) {
    Value* from = address(access, index, lane);
    parts.push_back(b_.from_bits(
        read_only ? load_read_only(type, from, array.overwritable)
                  : b_.CreateAlignedLoad(type, from, pieces.alignment, pieces.is_volatile),
        dtype));
  }
  return b_.join(parts);
}

// Many small elements at any address, shifted out of the 32-bit words that hold them. No word
// is read that holds none of them.
Value* Memory::load_through_words(ir::Type type, Value* from) {
  const int bytes = type.lanes * static_cast<int>(element_size(type.dtype));
  const auto word_holding = [&](int byte) {
    Value* inside = b_.CreateAdd(b_.CreatePtrToInt(from, b_.getInt64Ty()), b_.getInt64(byte));
    return b_.CreateIntToPtr(b_.CreateAnd(inside, ~uint64_t{3}), from->getType());
  };
  const auto load_word = [&](Value* at) -> Value* {
    if (at->getType()->getPointerAddressSpace() == kShared)
      return b_.CreateLoad(b_.getInt32Ty(), at);
    return load_read_only(b_.getInt32Ty(), at, /*overwritable=*/false);
  };
  Values words;
  for (int word = 0; word < bytes / 4; ++word) {
    words.push_back(load_word(b_.CreateConstGEP1_32(b_.getInt32Ty(), word_holding(0), word)));
  }
  words.push_back(load_word(word_holding(bytes - 1)));

  Value* shift = b_.CreateShl(b_.CreatePtrToInt(from, b_.getInt32Ty()), 3);  // Modulo 32.
  Values shifted;
  for (size_t word = 0; word + 1 < words.size(); ++word) {
    shifted.push_back(b_.CreateIntrinsic(llvm::Intrinsic::fshr, {b_.getInt32Ty()},
                                         {words[word + 1], words[word], shift}));
  }
  return b_.CreateBitCast(b_.join(shifted), b_.bits_type(type));
}

// In assembly, so that the load stays whole and in place. LLVM sinks a load that it knows to be
// invariant toward its first use, and then a thread waits for its loads one after another.
// `.nc` promises that nothing writes those bytes once the kernel has started.
Value* Memory::load_read_only(llvm::Type* type, Value* from, bool overwritable) {
  const bool may_change = overwritable || kernel_.starts_early;
  const auto run = [&](llvm::Type* result, const char* rest, const char* constraints) {
    const std::string text = std::string(may_change ? "ld.global" : "ld.global.nc") + rest;
    auto* signature = llvm::FunctionType::get(result, {from->getType()}, false);
    return b_.CreateCall(llvm::InlineAsm::get(signature, text, constraints, true), {from});
  };
  const auto words = [&](unsigned count, const char* text, const char* constraints) {
    const llvm::SmallVector<llvm::Type*> fields(count, b_.getInt32Ty());
    Value* all = run(llvm::StructType::get(b_.getContext(), fields), text, constraints);
    Values parts;
    for (unsigned i = 0; i < count; ++i) parts.push_back(b_.CreateExtractValue(all, i));
    return b_.CreateBitCast(b_.join(parts), type);
  };
  switch (type->getPrimitiveSizeInBits().getFixedValue()) {
    case 8: return b_.CreateTrunc(run(b_.getInt16Ty(), ".u8 $0, [$1];", "=h,l"), type);
    case 16: return b_.CreateBitCast(run(b_.getInt16Ty(), ".b16 $0, [$1];", "=h,l"), type);
    case 32: return b_.CreateBitCast(run(b_.getInt32Ty(), ".b32 $0, [$1];", "=r,l"), type);
    case 64: return words(2, ".v2.b32 {$0, $1}, [$2];", "=r,=r,l");
    default: return words(4, ".v4.b32 {$0, $1, $2, $3}, [$4];", "=r,=r,=r,=r,l");
  }
}

// A CPU finds its streams by itself. Every GPU has the instruction, but LLVM's intrinsic for it
// needs sm_90.
void Memory::prefetch(const Instruction& access, Value* index) {
  if (!gpu_) return;
  Value* from = address(access, index, 0);
  auto* signature = llvm::FunctionType::get(b_.getVoidTy(), {from->getType()}, false);
  b_.CreateCall(llvm::InlineAsm::get(signature, "prefetch.global.L2 [$0];", "l", true), {from});
}

void Memory::store(const Instruction& access, Value* index, Value* value) {
  const Pieces pieces = cut(access, index, lanes_of(value));
  Value* bits = b_.to_bits(value, kernel_.arrays[access.immediate].dtype);
  const int bytes = static_cast<int>(bits->getType()->getPrimitiveSizeInBits() / 8);
  if (kernel_.arrays[access.immediate].space == Space::streamed && pieces.lanes > 1 &&
      bytes >= 16) {
    return stream(bits, address(access, index, 0), std::min(bytes, b_.target.vector_bytes));
  }
  for (int lane = 0; lane < lanes_of(value); lane += pieces.lanes) {
    Value* part = b_.extract(bits, lane, pieces.lanes);
    b_.CreateAlignedStore(part, address(access, index, lane), pieces.alignment, pieces.is_volatile);
  }
}

// A load through registers takes room in the L1 cache while it is under way, and a block with much
// shared memory leaves little of that.
void Memory::async_copy(const Instruction& access, Value* index, Value* source_index,
                        Value* is_wanted) {
  const Instruction& source = kernel_.body[access.operands[1]];
  const int64_t bytes = source.type.lanes * element_size(source.type.dtype);
  const bool is_whole = source.type.lanes == 1 || (source.aligned && access.aligned);
  if (!b_.target.has_direct_copies() || !is_whole || bytes < 4 || bytes > 16) {
    Value* loaded = load(source, source_index);
    return store(access, index, b_.CreateSelect(is_wanted, loaded, b_.constant(0, source.type)));
  }
  namespace nvvm = llvm::Intrinsic;
  Value* bytes_read = b_.CreateSelect(is_wanted, b_.getInt32(bytes), b_.getInt32(0));
  b_.CreateIntrinsic(bytes == 16  ? nvvm::nvvm_cp_async_cg_shared_global_16_s
                     : bytes == 8 ? nvvm::nvvm_cp_async_ca_shared_global_8_s
                                  : nvvm::nvvm_cp_async_ca_shared_global_4_s,
                     {address(access, index, 0), address(source, source_index, 0), bytes_read});
}

void Memory::wait_copies(uint64_t unfinished) {
  const bool has_any =
      std::ranges::count(kernel_.body, ir::Code::async_copy, &Instruction::code) > 0;
  if (!has_any || !b_.target.has_direct_copies()) return;
  b_.CreateIntrinsic(llvm::Intrinsic::nvvm_cp_async_commit_group, {});
  b_.CreateIntrinsic(llvm::Intrinsic::nvvm_cp_async_wait_group, {b_.getInt32(unfinished)});
}

// Nothing else orders streamed stores before what the thread does next.
void Memory::finish() {
  if (std::ranges::count(kernel_.arrays, Space::streamed, &ir::Array::space) > 0) {
    b_.CreateIntrinsic(llvm::Intrinsic::x86_sse_sfence, {});
  }
}

// Only an aligned store can go past the caches.
void Memory::stream(Value* bits, Value* to, int alignment) {
  llvm::BasicBlock* aligned = b_.new_block("stream");
  llvm::BasicBlock* unaligned = b_.new_block("store");
  llvm::BasicBlock* after = b_.new_block("end");
  Value* offset = b_.CreateAnd(b_.CreatePtrToInt(to, b_.getInt32Ty()), alignment - 1);
  b_.CreateCondBr(b_.CreateIsNull(offset), aligned, unaligned);
  b_.SetInsertPoint(aligned);
  llvm::Metadata* one = llvm::ConstantAsMetadata::get(b_.getInt32(1));
  b_.CreateAlignedStore(bits, to, llvm::Align(alignment))
      ->setMetadata(llvm::LLVMContext::MD_nontemporal, llvm::MDNode::get(b_.getContext(), one));
  b_.CreateBr(after);
  b_.SetInsertPoint(unaligned);
  b_.CreateAlignedStore(bits, to, llvm::Align(1));
  b_.CreateBr(after);
  b_.SetInsertPoint(after);
}

Value* Memory::await(const Instruction& access, Value* index) {
  llvm::BasicBlock* again = b_.new_block("await");
  llvm::BasicBlock* after = b_.new_block("end");
  b_.CreateBr(again);
  b_.SetInsertPoint(again);
  Value* value = load(access, index);
  b_.CreateCondBr(b_.CreateIsNull(value), again, after);
  b_.SetInsertPoint(after);
  return value;
}

Value* Memory::atomic(const Instruction& access, Value* index, Value* value) {
  using Rmw = llvm::AtomicRMWInst;
  const DType dtype = access.type.dtype;
  Rmw::BinOp op = Rmw::Add;
  if (access.op == ir::Op::min) op = ir::is_signed(dtype) ? Rmw::Min : Rmw::UMin;
  if (access.op == ir::Op::max) op = ir::is_signed(dtype) ? Rmw::Max : Rmw::UMax;
  return b_.CreateAtomicRMW(op, address(access, index, 0), value, llvm::Align(element_size(dtype)),
                            llvm::AtomicOrdering::Monotonic, b_.launch_scope());
}

}  // namespace lazyfuse::codegen
