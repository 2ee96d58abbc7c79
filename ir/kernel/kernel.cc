#include "ir/kernel/kernel.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "ir/check.h"
#include "ir/kernel/launch_table.h"

namespace lazyfuse::ir {
namespace {

const char* keyword(Space space) {
  switch (space) {
    case Space::input: return "input";
    case Space::output: return "output";
    case Space::streamed: return "streamed";
    case Space::updated: return "updated";
    case Space::exchange: return "exchange";
    case Space::shared: return "shared";
  }
  fail("unknown space");
}

// The value where that tells the bits, and else the bits themselves.
std::string constant_text(Bits bits, DType dtype) {
  const bool ambiguous =
      !is_element(bits, dtype) || (is_float(dtype) && std::isnan(to_double(bits, dtype)));
  return ambiguous ? absl::StrCat("0x", absl::Hex(bits)) : to_string(bits, dtype);
}

// A field that means nothing to the instruction still shows if it is set, since the text is a key.
void append(std::string& text, const Instruction& instruction, Reg reg) {
  const auto& [code, type, operands, immediate, op, aligned] = instruction;
  if (has_result(code)) absl::StrAppend(&text, "%", reg, " = ");
  text += code == Code::compute ? name(op) : info(code).name;
  if (code != Code::compute && op != Op::identity) absl::StrAppend(&text, ".", name(op));
  if (aligned) text += " aligned";

  if (code == Code::constant) {
    absl::StrAppend(&text, " ", constant_text(immediate, type.dtype));
  } else if (info(code).names_array) {
    absl::StrAppend(&text, " @", immediate);
  } else if (code == Code::parameter || code == Code::extract || immediate != 0) {
    absl::StrAppend(&text, " ", immediate);
  }
  for (const Reg operand : operands) absl::StrAppend(&text, " %", operand);

  if (has_result(code) || type != Type{}) {
    absl::StrAppend(&text, " : ", name(type.dtype));
    if (type.lanes != 1) absl::StrAppend(&text, " x ", type.lanes);
  }
}

}  // namespace

// Before sm_80 an async_copy is a load and a store, and the CPU ignores a prefetch.
CodeInfo info(Code code) {
  using enum CodeInfo::Kind;
  switch (code) {
    case Code::parameter: return {"parameter", pure, 0};
    case Code::constant: return {"constant", pure, 0};
    case Code::compute: return {"compute", pure, OpInfo::kVaries};
    case Code::thread_index: return {"thread_index", pure, 0};
    case Code::block_index: return {"block_index", pure, 0};
    case Code::lane_index: return {"lane_index", pure, 0};
    case Code::splat: return {"splat", pure, 1};
    case Code::extract: return {"extract", pure, 1};
    case Code::pack: return {"pack", pure, OpInfo::kVaries};
    case Code::interleave: return {"interleave", pure, 2};
    case Code::regroup: return {"regroup", pure, 1};
    case Code::load: return {"load", value, 1, true};
    case Code::store: return {"store", effect, 2, true};
    case Code::async_copy: return {"async_copy", effect, 3, true};
    case Code::prefetch: return {"prefetch", effect, 1, true};
    case Code::load_matrices: return {"load_matrices", value, 1, true, kOldestGpu};
    case Code::load_transposed: return {"load_transposed", value, 1, true, kOldestGpu};
    case Code::panels: return {"panels", pure, 2, true, kHopper};
    case Code::transposed_panels: return {"transposed_panels", pure, 2, true, kHopper};
    case Code::expect_panels: return {"expect_panels", effect, 1, false, kHopper};
    case Code::copy_panel: return {"copy_panel", effect, 3 + TensorMap::kRank, true, kHopper};
    case Code::wait_panels: return {"wait_panels", effect, 2, false, kHopper};
    case Code::await: return {"await", value, 1, true};
    case Code::atomic: return {"atomic", value, 2, true};
    case Code::variable: return {"variable", value, 1};
    case Code::read: return {"read", value, 1};
    case Code::assign: return {"assign", effect, 2};
    case Code::loop: return {"loop", value, 3};
    case Code::when: return {"when", effect, 1};
    case Code::end: return {"end", effect, 0};
    case Code::barrier: return {"barrier", effect, 0, false, kOldestGpu};
    case Code::shuffle: return {"shuffle", value, 2, false, kOldestGpu};
    case Code::ballot: return {"ballot", value, 1, false, kOldestGpu};
    case Code::count_ones: return {"count_ones", pure, 1, false, kOldestGpu};
    case Code::mma: return {"mma", value, 3, false, kOldestGpu};
    case Code::group_mma: return {"group_mma", effect, OpInfo::kVaries, false, kHopper};
    case Code::wait_mma: return {"wait_mma", effect, 0, false, kHopper};
    case Code::dot: return {"dot", pure, 3};
    case Code::wait_copies: return {"wait_copies", effect, 0};
    case Code::fence: return {"fence", effect, 0};
  }
  fail("unknown instruction");
}

bool has_group_mma(const Kernel& kernel) {
  return std::ranges::count(kernel.body, Code::group_mma, &Instruction::code) > 0;
}

int count_sums(const Kernel& kernel, const Instruction& group_mma) {
  return static_cast<int>(std::ranges::count(group_mma.operands, Code::variable,
                                             [&](Reg reg) { return kernel.body[reg].code; }));
}

int shared_alignment(const Kernel& kernel) {
  return has_group_mma(kernel) ? 8 * kPanelWidth * 2 : kArrayAlignment;
}

int64_t shared_offset(const Kernel& kernel, int array) {
  const int alignment = shared_alignment(kernel);
  const int64_t start = round_up(kernel.signals * int64_t{sizeof(uint64_t)}, alignment);
  if (kernel.arrays[array].takes_over) return start;
  int64_t end = start;
  for (const Array& earlier : std::span(kernel.arrays).first(array)) {
    if (earlier.space != Space::shared) continue;
    if (earlier.takes_over) end = start;
    end += round_up(earlier.size * element_size(earlier.dtype), alignment);
  }
  return end;
}

int64_t shared_bytes(const Kernel& kernel) {
  int64_t end = 0;
  for (int array = 0; array < std::ssize(kernel.arrays); ++array) {
    const Array& each = kernel.arrays[array];
    if (each.space != Space::shared) continue;
    end = std::max(end, shared_offset(kernel, array) + each.size * element_size(each.dtype));
  }
  return round_up(end, shared_alignment(kernel));
}

int64_t parameter_bytes(const Kernel& kernel) {
  if (kernel.has_table) return kTableBytes;
  const auto is_global = [](const Array& array) { return array.space != Space::shared; };
  int64_t bytes = sizeof(uint64_t) * std::ranges::count_if(kernel.arrays, is_global);
  for (const DType dtype : kernel.parameters) {
    bytes = round_up(bytes, element_size(dtype)) + element_size(dtype);
  }
  if (kernel.tensor_maps == 0) return bytes;
  return round_up(bytes, TensorMap::kAlignment) +
         int64_t{kernel.tensor_maps} * TensorMap::kEncodedBytes;
}

std::string to_string(const Kernel& kernel, Reg reg) {
  std::string text;
  append(text, kernel.body[reg], reg);
  return text;
}

std::string to_string(const Kernel& kernel) {
  std::string text =
      absl::StrCat("kernel ", absl::CEscape(kernel.name), "\nthreads ", kernel.threads, "\n");
  if (kernel.resident_blocks != 0)
    absl::StrAppend(&text, "resident ", kernel.resident_blocks, "\n");
  if (kernel.tensor_maps != 0) absl::StrAppend(&text, "tensor maps ", kernel.tensor_maps, "\n");
  if (kernel.signals != 0) absl::StrAppend(&text, "signals ", kernel.signals, "\n");
  if (kernel.calls_library) text += "calls cuBLASLt\n";
  if (kernel.starts_early) text += "starts early\n";
  if (kernel.has_table) text += "has_table\n";
  for (size_t array = 0; array < kernel.arrays.size(); ++array) {
    const auto& [space, dtype, size, overwritable, takes_over] = kernel.arrays[array];
    absl::StrAppend(&text, "@", array, " = ", keyword(space), " ", name(dtype));
    if (size != 0) absl::StrAppend(&text, "[", size, "]");
    if (overwritable) text += " overwritable";
    if (takes_over) text += " takes_over";
    text += '\n';
  }
  text += "parameters";
  for (const DType dtype : kernel.parameters) absl::StrAppend(&text, " ", name(dtype));
  text += '\n';

  size_t depth = 1;
  Reg reg = 0;
  for (const Instruction& instruction : kernel.body) {
    if (instruction.code == Code::end && depth > 1) --depth;
    text.append(2 * depth, ' ');
    append(text, instruction, reg++);
    text += '\n';
    if (opens_region(instruction.code)) ++depth;
  }
  return text;
}

}  // namespace lazyfuse::ir
