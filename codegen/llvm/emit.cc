#include "codegen/llvm/emit.h"

#include <llvm/IR/IntrinsicsNVPTX.h>

#include <algorithm>
#include <bit>

#include "codegen/llvm/builder.h"
#include "codegen/llvm/copy_engine.h"
#include "codegen/llvm/dot.h"
#include "codegen/llvm/memory.h"
#include "codegen/llvm/numerics.h"
#include "codegen/llvm/tensor_cores.h"
#include "codegen/llvm/warp_groups.h"
#include "ir/check.h"
#include "ir/kernel/launch_table.h"

namespace lazyfuse::codegen {
namespace {

using ir::Code;
using ir::Instruction;
using ir::Space;

class Emitter {
 public:
  Emitter(const ir::Kernel& kernel, const ir::Target& target, llvm::Module& module)
      : kernel_(kernel),
        gpu_(target.is_gpu()),
        b_(module, target),
        memory_(kernel, b_),
        groups_(kernel, b_, memory_),
        engine_(b_, memory_) {}

  void run() {
    bind(gpu_ ? open_gpu_entry() : open_cpu_entry());
    for (const Instruction& instruction : kernel_.body) registers_.push_back(emit(instruction));
    memory_.finish();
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
    b_.SetInsertPoint(llvm::BasicBlock::Create(b_.getContext(), "entry", function_));
  }

  Entry open_gpu_entry() {
    llvm::SmallVector<llvm::Type*> types{b_.getPtrTy()};
    if (!kernel_.has_table) types = word_types();
    types.append(kernel_.tensor_maps, b_.getPtrTy());
    open_function(types);
    function_->setCallingConv(llvm::CallingConv::PTX_Kernel);
    function_->setConvergent();
    function_->addFnAttr("nvvm.reqntid", std::to_string(kernel_.threads));
    if (kernel_.resident_blocks != 0) {
      function_->addFnAttr("nvvm.minctasm", std::to_string(kernel_.resident_blocks));
    }

    Entry entry;
    entry.block = gpu_call(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x);
    if (kernel_.has_table) {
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
      shared->setAlignment(llvm::Align(ir::shared_alignment(kernel_)));
      entry.shared = shared;
    }
    if (kernel_.signals > 0) start_copy_engine(entry);
    if (kernel_.starts_early) {
      // In this order, so that no more than one kernel takes up room while it waits.
      gpu_call(llvm::Intrinsic::nvvm_griddepcontrol_wait);
      gpu_call(llvm::Intrinsic::nvvm_griddepcontrol_launch_dependents);
    }
    return entry;
  }

  void start_copy_engine(const Entry& entry) {
    const Values maps(llvm::ArrayRef(entry.words).take_back(kernel_.tensor_maps));
    for (Value* map : maps) CopyEngine::describe_map(*llvm::cast<llvm::Argument>(map));
    engine_.bind(maps, entry.shared);
    open_region(b_.CreateIsNull(gpu_call(llvm::Intrinsic::nvvm_read_ptx_sreg_tid_x)), "first");
    for (int signal = 0; signal < kernel_.signals; ++signal) engine_.open_signal(signal);
    close_region();
    barrier();
  }

  Entry open_cpu_entry() {
    open_function({b_.getPtrTy(), b_.getInt32Ty()});
    function_->addFnAttr("probe-stack", "inline-asm");  // A large frame must not skip a guard page.

    Entry entry;
    entry.block = function_->getArg(1);
    if (kernel_.has_table) {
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
    const ir::LaunchTable table(kernel_);
    const auto read = [&](llvm::Type* type, Value* member, ir::Field field) {
      Value* start = b_.CreateNUWMul(member, b_.getInt32(table.record_bytes));
      Value* record = b_.CreateInBoundsGEP(b_.getInt8Ty(), function_->getArg(0), start);
      const int offset = ir::LaunchTable::kFirstRecord + field.offset;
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
      memory_.bind(kernel_.arrays[array].space == Space::shared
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
      case Code::interleave:
        return b_.CreateShuffleVector(as_vector(operands[0]), as_vector(operands[1]),
                                      llvm::createInterleaveMask(type.lanes / 2, 2));
      case Code::regroup: return b_.CreateBitCast(operands[0], b_.register_type(type));
      case Code::load:
        return is_copied_async(registers_.size()) ? nullptr
                                                  : memory_.load(instruction, operands[0]);
      case Code::store: memory_.store(instruction, operands[0], operands[1]); return nullptr;
      case Code::async_copy:
        memory_.async_copy(instruction, operands[0],
                           registers_[kernel_.body[instruction.operands[1]].operands[0]],
                           operands[2]);
        return nullptr;
      case Code::prefetch: memory_.prefetch(instruction, operands[0]); return nullptr;
      case Code::await: return memory_.await(instruction, operands[0]);
      case Code::atomic: return memory_.atomic(instruction, operands[0], operands[1]);
      case Code::load_matrices:
      case Code::load_transposed:
        return emit_load_matrices(b_, instruction, memory_.address(instruction, operands[0], 0));
      case Code::mma:
        return emit_mma(b_, kernel_.body[instruction.operands[0]].type.dtype, operands);
      case Code::panels:
      case Code::transposed_panels: return groups_.panels(instruction, operands[0]);
      case Code::expect_panels: engine_.expect(operands[0], instruction.immediate); return nullptr;
      case Code::copy_panel: engine_.copy(instruction, operands); return nullptr;
      case Code::wait_panels: engine_.wait(operands[0], operands[1]); return nullptr;
      case Code::group_mma: groups_.multiply(instruction, operands); return nullptr;
      case Code::wait_mma: groups_.wait(instruction.immediate); return nullptr;
      case Code::dot: return emit_dot(b_, type, operands);
      case Code::variable: return variable(operands[0]);
      case Code::read: return b_.CreateLoad(b_.register_type(type), operands[0]);
      case Code::assign: return b_.CreateStore(operands[1], operands[0]);
      case Code::loop: return open_loop(operands[0], operands[1], operands[2]);
      case Code::when: open_region(operands[0], "when"); return nullptr;
      case Code::end: close_region(); return nullptr;
      case Code::barrier: groups_.publish_stores(); return barrier();
      case Code::shuffle: return shuffle(operands[0], operands[1], type.dtype);
      case Code::ballot:
        return gpu_call(llvm::Intrinsic::nvvm_vote_ballot_sync, {b_.getInt32(~0U), operands[0]});
      case Code::count_ones: return b_.CreateUnaryIntrinsic(llvm::Intrinsic::ctpop, operands[0]);
      case Code::wait_copies: memory_.wait_copies(instruction.immediate); return nullptr;
      case Code::fence:
        return b_.CreateFence(llvm::AtomicOrdering::AcquireRelease, b_.launch_scope());
    }
    ir::fail("unknown instruction");
  }

  Value* gpu_call(llvm::Intrinsic::ID intrinsic, llvm::ArrayRef<Value*> arguments = {}) {
    return b_.CreateIntrinsic(intrinsic, {}, arguments);
  }

  Value* barrier() {
    return gpu_call(llvm::Intrinsic::nvvm_barrier_cta_sync_aligned_all, {b_.getInt32(0)});
  }

  bool is_copied_async(size_t reg) const {
    return reg + 1 < kernel_.body.size() && kernel_.body[reg + 1].code == Code::async_copy;
  }

  // x86 keeps a vector of bools in narrow lanes between blocks, and then narrows all that meet it.
  // A comparison it repeats where it is needed.
  Value* splat(Value* scalar, ir::Type type) {
    if (gpu_ || type.dtype != bool_) return b_.splat(scalar, type.lanes);
    return b_.CreateIsNeg(b_.splat(b_.CreateSExt(scalar, b_.getInt32Ty()), type.lanes));
  }

  Value* as_vector(Value* value) {
    return lanes_of(value) > 1 ? value : b_.CreateVectorSplat(1, value);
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
  Value* shuffle(Value* value, Value* in_warp, DType dtype) {
    const int count = std::max(ir::bit_width(dtype) / 32, 1);
    llvm::Type* padded = b_.getIntNTy(32 * count);
    Value* words = b_.CreateBitCast(b_.CreateZExt(b_.to_bits(value, dtype), padded),
                                    b_.bits_type({uint32, count}));
    Values moved;
    for (int word = 0; word < count; ++word) {
      moved.push_back(gpu_call(
          llvm::Intrinsic::nvvm_shfl_sync_idx_i32,
          {b_.getInt32(~0U), b_.extract(words, word), in_warp, b_.getInt32(ir::kWarpSize - 1)}));
    }
    Value* bits = b_.CreateTrunc(b_.CreateBitCast(b_.join(moved), padded), b_.bits_type({dtype}));
    return b_.from_bits(bits, dtype);
  }

  // ---- Regions

  struct Region {
    llvm::BasicBlock* after = nullptr;
    llvm::PHINode* counter = nullptr;  // These three are a loop's.
    Value* end = nullptr;
    Value* step = nullptr;
  };

  Region& open_region(Value* condition, const char* name) {
    llvm::BasicBlock* body = b_.new_block(name);
    llvm::BasicBlock* after = b_.new_block("end");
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
  Memory memory_;
  WarpGroups groups_;
  CopyEngine engine_;
  llvm::Function* function_ = nullptr;
  Value* block_ = nullptr;
  Values parameters_;
  Values registers_;
  llvm::SmallVector<Region> regions_;
};

}  // namespace

void emit(const ir::Kernel& kernel, const ir::Target& target, llvm::Module& module) {
  Emitter(kernel, target, module).run();
}

}  // namespace lazyfuse::codegen
