#include "codegen/llvm/emit.h"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <algorithm>
#include <bit>

#include "codegen/llvm/builder.h"
#include "codegen/llvm/numerics.h"
#include "codegen/llvm/tensor_cores.h"
#include "ir/batch.h"
#include "ir/check.h"

namespace lazyfuse::codegen {
namespace {

using ir::Code;
using ir::Instruction;
using ir::Space;

// NVPTX's address spaces.
constexpr unsigned kGlobal = 1;
constexpr unsigned kShared = 3;

class Emitter {
 public:
  Emitter(const ir::Kernel& kernel, const ir::Target& target, llvm::Module& module)
      : kernel_(kernel), gpu_(target.is_gpu()), b_(module, target) {}

  void run() {
    bind(gpu_ ? open_gpu_entry() : open_cpu_entry());
    for (const Instruction& instruction : kernel_.body) registers_.push_back(emit(instruction));
    if (std::ranges::count(kernel_.arrays, Space::streamed, &ir::Array::space) > 0) {
      b_.CreateIntrinsic(llvm::Intrinsic::x86_sse_sfence, {});  // Nothing else orders such stores.
    }
    b_.CreateRetVoid();
  }

 private:
  // ---- The entry

  // What a launch passes, and where shared memory starts.
  struct Entry {
    Values words;
    Value* block = nullptr;
    Value* shared = nullptr;
  };

  llvm::SmallVector<llvm::Type*> word_types() {
    llvm::SmallVector<llvm::Type*> types;
    for (const ir::Array& array : kernel_.arrays) {
      if (array.space != Space::shared) types.push_back(b_.getPtrTy(gpu_ ? kGlobal : 0));
    }
    for (const DType dtype : kernel_.parameters) types.push_back(b_.bits_type({dtype}));
    return types;
  }

  void open_function(llvm::ArrayRef<llvm::Type*> parameters) {
    function_ = llvm::Function::Create(llvm::FunctionType::get(b_.getVoidTy(), parameters, false),
                                       llvm::Function::ExternalLinkage, kernel_.name, b_.module);
    function_->setDoesNotThrow();
    b_.SetInsertPoint(new_block("entry"));
  }

  Entry open_gpu_entry() {
    open_function(kernel_.batched ? llvm::SmallVector<llvm::Type*>{b_.getPtrTy()} : word_types());
    function_->setCallingConv(llvm::CallingConv::PTX_Kernel);
    function_->setConvergent();
    function_->addFnAttr("nvvm.reqntid", std::to_string(kernel_.threads));
    if (kernel_.resident_blocks != 0) {
      function_->addFnAttr("nvvm.minctasm", std::to_string(kernel_.resident_blocks));
    }

    Entry entry;
    entry.block = gpu_call(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x);
    if (kernel_.batched) {
      llvm::Type* table = llvm::ArrayType::get(b_.getInt8Ty(), ir::kTableBytes);
      function_->addParamAttr(0, llvm::Attribute::getWithByValType(b_.getContext(), table));
      function_->addParamAttr(0,
                              llvm::Attribute::getWithAlignment(b_.getContext(), llvm::Align(8)));
      enter_member(entry);
    } else {
      for (llvm::Argument& argument : function_->args()) entry.words.push_back(&argument);
    }
    if (ir::shared_bytes(kernel_) > 0) {
      auto* shared =
          new llvm::GlobalVariable(b_.module, llvm::ArrayType::get(b_.getInt8Ty(), 0), false,
                                   llvm::GlobalValue::ExternalLinkage, nullptr, "shared_memory",
                                   nullptr, llvm::GlobalValue::NotThreadLocal, kShared);
      shared->setAlignment(llvm::Align(ir::kArrayAlignment));
      entry.shared = shared;
    }
    return entry;
  }

  Entry open_cpu_entry() {
    ir::check(kernel_.threads == 1, "a CPU block has one thread");
    open_function({b_.getPtrTy(), b_.getInt32Ty()});
    function_->addFnAttr("probe-stack", "inline-asm");  // A large frame must not skip a guard page.

    Entry entry;
    entry.block = function_->getArg(1);
    if (kernel_.batched) {
      enter_member(entry);
    } else {
      for (llvm::Type* type : word_types()) {
        Value* word =
            b_.CreateConstGEP1_64(b_.getInt64Ty(), function_->getArg(0), entry.words.size());
        entry.words.push_back(b_.CreateLoad(type, word));
      }
    }
    llvm::AllocaInst* shared =
        b_.CreateAlloca(llvm::ArrayType::get(b_.getInt8Ty(), ir::shared_bytes(kernel_) + 1));
    shared->setAlignment(llvm::Align(ir::kArrayAlignment));
    // The probes overwrite r11, even where LLVM has moved them past code that uses it. A use of the
    // frame keeps them at the entry.
    b_.CreateStore(b_.getInt8(0), shared, /*isVolatile=*/true);
    entry.shared = shared;
    return entry;
  }

  // Takes the words and the block's number from the table, by a binary search without branches.
  void enter_member(Entry& entry) {
    const ir::Table table(kernel_);
    const auto read = [&](llvm::Type* type, Value* member, ir::Field field) {
      Value* start = b_.CreateNUWMul(member, b_.getInt32(table.record_bytes));
      Value* record = b_.CreateInBoundsGEP(b_.getInt8Ty(), function_->getArg(0), start);
      const int offset = ir::Table::kFirstRecord + field.offset;
      return b_.CreateLoad(type, b_.CreateConstInBoundsGEP1_32(b_.getInt8Ty(), record, offset));
    };
    const auto first_block = [&](Value* member) {
      return read(b_.getInt32Ty(), member, table.fields.back());
    };
    Value* last =
        b_.CreateSub(b_.CreateLoad(b_.getInt32Ty(), function_->getArg(0)), b_.getInt32(1));
    Value* member = b_.getInt32(0);
    for (unsigned step = std::bit_floor(table.capacity - 1U); step > 0; step /= 2) {
      Value* probe = b_.CreateBinaryIntrinsic(llvm::Intrinsic::umin,
                                              b_.CreateAdd(member, b_.getInt32(step)), last);
      member = b_.CreateSelect(b_.CreateICmpSLE(first_block(probe), entry.block), probe, member);
    }
    entry.block = b_.CreateSub(entry.block, first_block(member));
    for (llvm::Type* type : word_types()) {
      entry.words.push_back(read(type, member, table.fields[entry.words.size()]));
    }
  }

  void bind(const Entry& entry) {
    block_ = entry.block;
    size_t word = 0;
    for (int array = 0; array < std::ssize(kernel_.arrays); ++array) {
      arrays_.push_back(kernel_.arrays[array].space == Space::shared
                            ? b_.CreateConstGEP1_64(b_.getInt8Ty(), entry.shared,
                                                    ir::shared_offset(kernel_, array))
                            : entry.words[word++]);
    }
    for (const DType dtype : kernel_.parameters) {
      parameters_.push_back(b_.from_bits(entry.words[word++], dtype));
    }
  }

  // ---- Instructions

  Value* emit(const Instruction& instruction) {
    const ir::Type type = instruction.type;
    Values operands;
    for (const ir::Reg reg : instruction.operands) operands.push_back(registers_[reg]);

    switch (instruction.code) {
      case Code::parameter: return parameters_[instruction.immediate];
      case Code::constant: return b_.constant(instruction.immediate, type);
      case Code::compute:
        return emit_elementwise(b_, instruction.op,
                                kernel_.body[instruction.operands.back()].type.dtype, type.dtype,
                                operands);
      case Code::thread_index:
        return gpu_ ? gpu_call(llvm::Intrinsic::nvvm_read_ptx_sreg_tid_x) : b_.getInt32(0);
      case Code::block_index: return block_;
      case Code::lane_index: return lane_index(type);
      case Code::splat: return splat(operands[0], type);
      case Code::extract:
        return b_.extract(operands[0], static_cast<int>(instruction.immediate), type.lanes);
      case Code::pack: return b_.join(operands);
      case Code::load:
        return copies_directly(registers_.size() + 1) ? nullptr : load(instruction, operands[0]);
      case Code::store: store(instruction, operands[0], operands[1]); return nullptr;
      case Code::deposit: deposit(instruction, operands[0], operands[1]); return nullptr;
      case Code::prefetch: prefetch(address(instruction, operands[0], 0)); return nullptr;
      case Code::load_matrices:
      case Code::load_transposed:
        return emit_load_matrices(b_, instruction, address(instruction, operands[0], 0));
      case Code::mma:
        return emit_mma(b_, kernel_.body[instruction.operands[0]].type.dtype, operands);
      case Code::await: return await(instruction, operands[0]);
      case Code::atomic: return atomic(instruction, operands[0], operands[1]);
      case Code::variable: return variable(operands[0]);
      case Code::read: return b_.CreateLoad(b_.register_type(type), operands[0]);
      case Code::assign: return b_.CreateStore(operands[1], operands[0]);
      case Code::loop: return open_loop(operands[0], operands[1], operands[2]);
      case Code::when: open_region(operands[0], "when"); return nullptr;
      case Code::end: close_region(); return nullptr;
      case Code::barrier:
        return gpu_call(llvm::Intrinsic::nvvm_barrier_cta_sync_aligned_all, {b_.getInt32(0)});
      case Code::shuffle: return shuffle(operands[0], operands[1], type.dtype);
      case Code::settle:
        return has_direct_copies() ? gpu_call(llvm::Intrinsic::nvvm_cp_async_wait_all) : nullptr;
      case Code::fence: return b_.CreateFence(llvm::AtomicOrdering::AcquireRelease, launch_scope());
    }
    ir::fail("unknown instruction");
  }

  Value* gpu_call(llvm::Intrinsic::ID intrinsic, llvm::ArrayRef<Value*> arguments = {}) {
    ir::check(gpu_, "a CPU kernel has a barrier or a shuffle");
    return b_.CreateIntrinsic(intrinsic, {}, arguments);
  }

  llvm::SyncScope::ID launch_scope() {
    return b_.getContext().getOrInsertSyncScopeID(gpu_ ? "device" : "");
  }

  // x86 keeps a vector of bools in narrow lanes between blocks, and then narrows all that meet it.
  // A comparison it repeats where it is needed.
  Value* splat(Value* scalar, ir::Type type) {
    if (gpu_ || type.dtype != bool_) return b_.splat(scalar, type.lanes);
    return b_.CreateIsNeg(b_.splat(b_.CreateSExt(scalar, b_.getInt32Ty()), type.lanes));
  }

  Value* lane_index(ir::Type type) {
    Values lanes;
    for (int lane = 0; lane < type.lanes; ++lane) lanes.push_back(b_.constant(lane, {type.dtype}));
    return b_.join(lanes);
  }

  // Only cells in the entry block are promoted to registers.
  Value* variable(Value* first_value) {
    llvm::BasicBlock& entry = function_->getEntryBlock();
    Value* cell = llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(first_value->getType());
    b_.CreateStore(first_value, cell);
    return cell;
  }

  // The hardware moves 32 bits at a time.
  Value* shuffle(Value* value, Value* lane, DType dtype) {
    const int count = std::max(ir::bit_width(dtype) / 32, 1);
    llvm::Type* padded = b_.getIntNTy(32 * count);
    Value* words = b_.CreateBitCast(b_.CreateZExt(b_.to_bits(value, dtype), padded),
                                    b_.bits_type({uint32, count}));
    Values moved;
    for (int word = 0; word < count; ++word) {
      moved.push_back(gpu_call(
          llvm::Intrinsic::nvvm_shfl_sync_idx_i32,
          {b_.getInt32(~0U), b_.extract(words, word), lane, b_.getInt32(ir::kWarpSize - 1)}));
    }
    Value* bits = b_.CreateTrunc(b_.CreateBitCast(b_.join(moved), padded), b_.bits_type({dtype}));
    return b_.from_bits(bits, dtype);
  }

  // ---- Memory

  // How a load or store is cut into machine accesses.
  struct Pieces {
    int lanes;  // In each.
    llvm::Align alignment;
    bool is_volatile;
  };

  // A GPU has no unaligned vector access. Spelling out the scalars also keeps LLVM from merging
  // such an access with an aligned one in another branch, at the weaker alignment.
  Pieces cut(const Instruction& access, const Value* index, int lanes) const {
    const ir::Array& array = kernel_.arrays[access.immediate];
    const int size = static_cast<int>(element_size(array.dtype));
    if (lanes_of(index) > 1 || (gpu_ && !access.aligned)) lanes = 1;
    if (gpu_) lanes = std::min(lanes, b_.target.vector_bytes / size);
    const int alignment = access.aligned ? std::min(lanes * size, ir::kArrayAlignment) : size;
    return {lanes, llvm::Align(alignment), array.space == Space::exchange};
  }

  Value* address(const Instruction& access, Value* index, int lane) {
    if (lanes_of(index) > 1) return address(access, b_.extract(index, lane), 0);
    llvm::Type* element = b_.bits_type({kernel_.arrays[access.immediate].dtype});
    Value* position = b_.CreateZExt(index, b_.getInt64Ty(), "", /*IsNonNeg=*/true);
    Value* first = b_.CreateInBoundsGEP(element, arrays_[access.immediate], position);
    return lane == 0 ? first : b_.CreateConstInBoundsGEP1_32(element, first, lane);
  }

  Value* load(const Instruction& access, Value* index) {
    const auto [dtype, lanes] = access.type;
    const Pieces pieces = cut(access, index, lanes);
    const ir::Array& array = kernel_.arrays[access.immediate];
    const bool read_only = gpu_ && array.space == Space::input;
    const int64_t size = element_size(dtype);
    const bool is_shared = gpu_ && kernel_.arrays[access.immediate].space == Space::shared;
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
  Value* load_through_words(ir::Type type, Value* from) {
    const int bytes = type.lanes * static_cast<int>(element_size(type.dtype));
    const auto word_holding = [&](int byte) {
      Value* inside = b_.CreateAdd(b_.CreatePtrToInt(from, b_.getInt64Ty()), b_.getInt64(byte));
      return b_.CreateIntToPtr(b_.CreateAnd(inside, ~uint64_t{3}), from->getType());
    };
    const auto load_word = [&](Value* at) -> Value* {
      if (at->getType()->getPointerAddressSpace() == kShared)
        return b_.CreateLoad(b_.getInt32Ty(), at);
      return load_read_only(b_.getInt32Ty(), at);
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
  // `.nc` promises that the launch never writes those bytes.
  Value* load_read_only(llvm::Type* type, Value* from, bool overwritable = false) {
    const auto run = [&](llvm::Type* result, const char* rest, const char* constraints) {
      const std::string text = std::string(overwritable ? "ld.global" : "ld.global.nc") + rest;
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

  void prefetch(Value* from) {  // A CPU finds its streams by itself.
    if (gpu_) b_.CreateIntrinsic(llvm::Intrinsic::nvvm_prefetch_global_L2, {from});
  }

  void store(const Instruction& access, Value* index, Value* value) {
    const Pieces pieces = cut(access, index, lanes_of(value));
    Value* bits = b_.to_bits(value, kernel_.arrays[access.immediate].dtype);
    const int bytes = static_cast<int>(bits->getType()->getPrimitiveSizeInBits() / 8);
    if (kernel_.arrays[access.immediate].space == Space::streamed && pieces.lanes > 1 &&
        bytes >= 16) {
      return stream(bits, address(access, index, 0), std::min(bytes, b_.target.vector_bytes));
    }
    for (int lane = 0; lane < lanes_of(value); lane += pieces.lanes) {
      Value* part = b_.extract(bits, lane, pieces.lanes);
      b_.CreateAlignedStore(part, address(access, index, lane), pieces.alignment,
                            pieces.is_volatile);
    }
  }

  bool has_direct_copies() const { return b_.target.sm >= 80; }

  // Whether the instruction is a deposit that needs no register. A load through registers takes
  // room in the L1 cache while under way, and a block with much shared memory leaves little of
  // that.
  bool copies_directly(size_t reg) const {
    if (!has_direct_copies() || reg >= kernel_.body.size()) return false;
    if (kernel_.body[reg].code != Code::deposit) return false;
    const Instruction& source = kernel_.body[reg - 1];
    const int64_t bytes = source.type.lanes * element_size(source.type.dtype);
    const bool is_whole = source.type.lanes == 1 || (source.aligned && kernel_.body[reg].aligned);
    return is_whole && bytes >= 4 && bytes <= 16;
  }

  void deposit(const Instruction& access, Value* index, Value* value) {
    if (!copies_directly(registers_.size())) return store(access, index, value);
    const Instruction& source = kernel_.body[access.operands[1]];
    const int64_t bytes = source.type.lanes * element_size(source.type.dtype);
    gpu_call(bytes == 16  ? llvm::Intrinsic::nvvm_cp_async_cg_shared_global_16
             : bytes == 8 ? llvm::Intrinsic::nvvm_cp_async_ca_shared_global_8
                          : llvm::Intrinsic::nvvm_cp_async_ca_shared_global_4,
             {address(access, index, 0), address(source, registers_[source.operands[0]], 0)});
  }

  // Only an aligned store can go past the caches.
  void stream(Value* bits, Value* to, int alignment) {
    llvm::BasicBlock* aligned = new_block("stream");
    llvm::BasicBlock* unaligned = new_block("store");
    llvm::BasicBlock* after = new_block("end");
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

  Value* await(const Instruction& access, Value* index) {
    llvm::BasicBlock* again = new_block("await");
    llvm::BasicBlock* after = new_block("end");
    b_.CreateBr(again);
    b_.SetInsertPoint(again);
    Value* value = load(access, index);
    b_.CreateCondBr(b_.CreateIsNull(value), again, after);
    b_.SetInsertPoint(after);
    return value;
  }

  Value* atomic(const Instruction& access, Value* index, Value* value) {
    using Rmw = llvm::AtomicRMWInst;
    const DType dtype = access.type.dtype;
    Rmw::BinOp op = Rmw::Add;
    if (access.op == ir::Op::min) op = ir::is_signed(dtype) ? Rmw::Min : Rmw::UMin;
    if (access.op == ir::Op::max) op = ir::is_signed(dtype) ? Rmw::Max : Rmw::UMax;
    return b_.CreateAtomicRMW(op, address(access, index, 0), value,
                              llvm::Align(element_size(dtype)), llvm::AtomicOrdering::Monotonic,
                              launch_scope());
  }

  // ---- Regions

  struct Region {
    llvm::BasicBlock* after = nullptr;
    llvm::PHINode* counter = nullptr;  // These three are a loop's.
    Value* end = nullptr;
    Value* step = nullptr;
  };

  llvm::BasicBlock* new_block(const char* name) {
    return llvm::BasicBlock::Create(b_.getContext(), name, function_);
  }

  Region& open_region(Value* condition, const char* name) {
    llvm::BasicBlock* body = new_block(name);
    llvm::BasicBlock* after = new_block("end");
    b_.CreateCondBr(condition, body, after);
    b_.SetInsertPoint(body);
    return regions_.emplace_back(Region{.after = after});
  }

  Value* open_loop(Value* begin, Value* end, Value* step) {
    llvm::BasicBlock* before = b_.GetInsertBlock();
    Region& region = open_region(b_.CreateICmpSLT(begin, end), "loop");
    region.counter = b_.CreatePHI(begin->getType(), 2);
    region.counter->addIncoming(begin, before);
    region.end = end;
    region.step = step;
    return region.counter;
  }

  // Kernel IR is unrolled where that pays. The driver would unroll more, and compile far longer.
  llvm::MDNode* without_unrolling() {
    llvm::LLVMContext& context = b_.getContext();
    llvm::MDNode* hint =
        llvm::MDNode::get(context, llvm::MDString::get(context, "llvm.loop.unroll.disable"));
    llvm::MDNode* loop = llvm::MDNode::getDistinct(context, {nullptr, hint});
    loop->replaceOperandWith(0, loop);
    return loop;
  }

  void close_region() {
    const auto [after, counter, end, step] = regions_.pop_back_val();
    if (counter != nullptr) {
      Value* next = b_.CreateNSWAdd(counter, step);
      counter->addIncoming(next, b_.GetInsertBlock());
      llvm::Instruction* latch =
          b_.CreateCondBr(b_.CreateICmpSLT(next, end), counter->getParent(), after);
      if (gpu_) latch->setMetadata(llvm::LLVMContext::MD_loop, without_unrolling());
    } else {
      b_.CreateBr(after);
    }
    after->moveAfter(b_.GetInsertBlock());
    b_.SetInsertPoint(after);
  }

  const ir::Kernel& kernel_;
  const bool gpu_;
  LlvmBuilder b_;
  llvm::Function* function_ = nullptr;
  Value* block_ = nullptr;
  Values arrays_;
  Values parameters_;
  Values registers_;
  llvm::SmallVector<Region> regions_;
};

}  // namespace

void emit(const ir::Kernel& kernel, const ir::Target& target, llvm::Module& module) {
  Emitter(kernel, target, module).run();
}

}  // namespace lazyfuse::codegen
