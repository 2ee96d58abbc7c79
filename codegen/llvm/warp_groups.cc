#include "codegen/llvm/warp_groups.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/PatternMatch.h>

#include <algorithm>

namespace lazyfuse::codegen {
namespace {

using ir::Code;

constexpr int kLanes = 4;  // Of a variable of sums.

// "{$3, $4, $5}"
std::string register_list(size_t first, size_t count) {
  std::vector<std::string> names;
  for (size_t n = first; n < first + count; ++n) names.push_back(absl::StrCat("$", n));
  return absl::StrCat("{", absl::StrJoin(names, ", "), "}");
}

bool threads_fill_panels(const ir::Kernel& kernel) {
  std::vector<bool> is_written(kernel.arrays.size());
  for (const ir::Instruction& access : kernel.body) {
    if (access.code == Code::store || access.code == Code::async_copy)
      is_written[access.immediate] = true;
  }
  return std::ranges::any_of(kernel.body, [&](const ir::Instruction& access) {
    return (access.code == Code::panels || access.code == Code::transposed_panels) &&
           is_written[access.immediate];
  });
}

}  // namespace

WarpGroups::WarpGroups(const ir::Kernel& kernel, LlvmBuilder& builder, Memory& memory)
    : kernel_(kernel),
      threads_fill_panels_(threads_fill_panels(kernel)),
      b_(builder),
      memory_(memory) {}

// PTX's matrix descriptor, whose fields count in 16 bytes: the address, the distance between panels
// and that between groups of 8 lines. Its top bits ask for the swizzle of 128 bytes.
Value* WarpGroups::panels(const ir::Instruction& panels, Value* index) {
  constexpr uint64_t kPerUnit = 8;
  constexpr uint64_t kUpperWord = uint64_t{ir::kPanelWidth} << 32 | uint64_t{1} << 62;
  // The steps of a slab differ by constants, which then take one addition each.
  using namespace llvm::PatternMatch;
  Value* start = nullptr;
  uint64_t shift = 0;
  if (!match(index, m_Add(m_Value(start), m_ConstantInt(shift)))) start = index;
  const uint64_t gap = kernel_.body[panels.operands[1]].immediate;

  Value* address = b_.CreatePtrToInt(memory_.address(panels, start, 0), b_.getInt32Ty());
  Value* units = b_.CreateLShr(b_.CreateAnd(address, 0x3ffff), 4);
  Value* lower = b_.CreateAdd(units, b_.getInt32(shift / kPerUnit + (gap / kPerUnit << 16)));
  return b_.CreateOr(b_.CreateZExt(lower, b_.getInt64Ty()), kUpperWord);
}

// One statement, so that LLVM computes no operand between the fence and the products.
void WarpGroups::multiply(const ir::Instruction& product, const Values& operands) {
  const auto variables = llvm::ArrayRef(operands).take_front(ir::count_sums(kernel_, product));
  const int sums = kLanes * static_cast<int>(variables.size());
  const auto factor = [&](size_t n) -> const auto& { return kernel_.body[product.operands[n]]; };
  const DType dtype = kernel_.arrays[factor(operands.size() - 1).immediate].dtype;
  const char* type = dtype == float16 ? "f16" : "bf16";

  Values inputs;
  std::string text = "wgmma.fence.sync.aligned;\n";
  for (size_t left = variables.size(); left < operands.size(); left += 2) {
    std::string factors;
    std::string transposes;
    for (const size_t n : {left, left + 1}) {
      const size_t first = sums + inputs.size();
      if (factor(n).type.lanes == 1) {
        inputs.push_back(operands[n]);
        absl::StrAppend(&factors, ", $", first);
        transposes += factor(n).code == Code::transposed_panels ? ", 1" : ", 0";
      } else {
        Value* words = b_.CreateBitCast(operands[n], b_.bits_type({uint32, 4}));
        for (int word = 0; word < 4; ++word) inputs.push_back(b_.extract(words, word));
        absl::StrAppend(&factors, ", ", register_list(first, 4));
      }
    }
    const bool adds = product.op == ir::Op::add || left > variables.size();
    absl::StrAppendFormat(&text,
                          "\twgmma.mma_async.sync.aligned.m64n%dk16.f32.%s.%s %s%s, %d, 1, 1%s;\n",
                          2 * sums, type, type, register_list(0, sums), factors, adds, transposes);
  }
  text += "\twgmma.commit_group.sync.aligned;";
  const Values before = product.op == ir::Op::add ? read_sums(variables) : Values();
  write_sums(variables, assemble(text, sums, inputs, before));
  unfinished_.insert_range(variables);
}

// The sums pass through an empty statement, so that LLVM moves no use of them above the wait.
void WarpGroups::wait(uint64_t unfinished) {
  assemble(absl::StrCat("wgmma.wait_group.sync.aligned ", unfinished, ";"), 0, {}, {});
  if (unfinished > 0) return;
  for (Value* variable : unfinished_.takeVector()) {
    write_sums(variable, assemble("", kLanes, {}, read_sums(variable)));
  }
}

void WarpGroups::publish_stores() {
  if (threads_fill_panels_) assemble("fence.proxy.async.shared::cta;", 0, {}, {});
}

// Its first operands are the sums that it gives, which start as `before` if there are any.
Values WarpGroups::assemble(const std::string& text, int sums, const Values& inputs,
                            const Values& before) {
  std::vector<std::string> constraints(sums, "=f");
  Values arguments = inputs;
  for (const Value* input : inputs) {
    constraints.emplace_back(input->getType()->isIntegerTy(64) ? "l" : "r");
  }
  for (size_t n = 0; n < before.size(); ++n) constraints.push_back(absl::StrCat(n));
  arguments.append(before);
  constraints.emplace_back("~{memory}");

  llvm::SmallVector<llvm::Type*> parameters;
  for (const Value* argument : arguments) parameters.push_back(argument->getType());
  const llvm::SmallVector<llvm::Type*> fields(sums, b_.getFloatTy());
  llvm::Type* result = sums == 0 ? b_.getVoidTy() : llvm::StructType::get(b_.getContext(), fields);
  auto* signature = llvm::FunctionType::get(result, parameters, false);
  llvm::CallInst* call = b_.CreateCall(
      llvm::InlineAsm::get(signature, text, absl::StrJoin(constraints, ","), true), arguments);
  call->setConvergent();
  Values after;
  for (int n = 0; n < sums; ++n) after.push_back(b_.CreateExtractValue(call, n));
  return after;
}

Values WarpGroups::read_sums(llvm::ArrayRef<Value*> variables) {
  Values sums;
  for (Value* variable : variables) {
    Value* vector = b_.CreateLoad(b_.register_type({float32, kLanes}), variable);
    for (int lane = 0; lane < kLanes; ++lane) sums.push_back(b_.extract(vector, lane));
  }
  return sums;
}

void WarpGroups::write_sums(llvm::ArrayRef<Value*> variables, llvm::ArrayRef<Value*> sums) {
  for (size_t n = 0; n < variables.size(); ++n) {
    b_.CreateStore(b_.join(Values(sums.slice(n * kLanes, kLanes))), variables[n]);
  }
}

}  // namespace lazyfuse::codegen
