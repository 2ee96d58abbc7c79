// The rules of kernel.h that hold for every launch. LLVM ends the process on what breaks them.
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "ir/check.h"
#include "ir/kernel/kernel.h"
#include "ir/kernel/launch_table.h"

namespace lazyfuse::ir {
namespace {

constexpr int kMaxLanes = 64;
constexpr int kMaxThreads = 1024;

bool is_identifier(const std::string& text) {
  const auto allowed = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  return !text.empty() && !absl::ascii_isdigit(text[0]) && std::ranges::all_of(text, allowed);
}

size_t operand_count(const Instruction& instruction) {
  if (instruction.code == Code::compute) return arity(instruction.op);
  if (instruction.code == Code::group_mma) return instruction.operands.size();
  return instruction.code == Code::pack ? instruction.type.lanes : info(instruction.code).operands;
}

int64_t bytes_of(Type type) { return type.lanes * element_size(type.dtype); }

bool has_dot(const Target& target, Type sums) {
  return !target.is_gpu() && bytes_of(sums) == target.vector_bytes &&
         target.keeps_narrow(is_float(sums.dtype) ? bfloat16 : int8);
}

int lowest_sm(const Kernel& kernel, const Instruction& instruction) {
  if (instruction.code != Code::mma) return info(instruction.code).lowest_sm;
  return lowest_sm_with_tensor_cores(kernel.body[instruction.operands[0]].type.dtype);
}

class Verifier {
 public:
  explicit Verifier(const Kernel& kernel) : kernel_(kernel), visible_(kernel.body.size()) {}

  void run() {
    for (; reg_ < std::ssize(kernel_.body); ++reg_) {
      const Instruction& instruction = kernel_.body[reg_];
      check_operands(instruction);
      check_types(instruction);
      track_regions(instruction.code);
    }
    check(regions_.empty(), "a kernel leaves a region open");
  }

 private:
  void require(bool holds, const char* complaint) const {
    if (holds) return;
    fail(
        absl::StrCat("in kernel ", kernel_.name, ", `", to_string(kernel_, reg_), "` ", complaint));
  }

  Type operand(size_t position) const {
    return kernel_.body[kernel_.body[reg_].operands[position]].type;
  }

  void track_regions(Code code) {
    visible_[reg_] = has_result(code);
    if (code == Code::async_copy) visible_[reg_ - 1] = false;
    if (opens_region(code)) regions_.push_back(reg_);
    if (code != Code::end) return;
    require(!regions_.empty(), "closes no region");
    std::fill(visible_.begin() + regions_.back(), visible_.begin() + reg_, false);
    regions_.pop_back();
  }

  void check_operands(const Instruction& instruction) const {
    const Code code = instruction.code;
    require(code != Code::compute || is_elementwise(instruction.op), "is not elementwise");
    require(instruction.operands.size() == operand_count(instruction),
            "has the wrong number of operands");
    bool wants_variable = code == Code::read || code == Code::assign;
    for (const Reg reg : instruction.operands) {
      require(reg >= 0 && reg < reg_ && visible_[reg], "names a register that is not visible");
      require(
          code == Code::group_mma || (kernel_.body[reg].code == Code::variable) == wants_variable,
          "confuses a variable with a value");
      wants_variable = false;
    }
  }

  void check_types(const Instruction& instruction) const {
    const Type type = instruction.type;
    const uint64_t immediate = instruction.immediate;
    const Type scalar{type.dtype};
    const auto typed = [&](bool holds) { require(holds, "has the wrong types"); };
    require(std::has_single_bit(static_cast<unsigned>(type.lanes)) && type.lanes > 0 &&
                type.lanes <= kMaxLanes,
            "has a bad number of lanes");

    switch (instruction.code) {
      case Code::parameter:
        require(immediate < kernel_.parameters.size(), "names no parameter");
        return typed(type == Type{kernel_.parameters[immediate]});
      case Code::constant: return require(is_element(immediate, type.dtype), "overflows its dtype");
      case Code::compute: return check_compute(instruction);
      case Code::thread_index:
      case Code::block_index: return typed(type == Type{int32});
      case Code::lane_index: return typed(is_integer(type.dtype));
      case Code::splat:
      case Code::pack:
        for (size_t i = 0; i < instruction.operands.size(); ++i) typed(operand(i) == scalar);
        return;
      case Code::extract:
        require(
            immediate < kMaxLanes && static_cast<int>(immediate) + type.lanes <= operand(0).lanes,
            "passes the last lane");
        return typed(type.dtype == operand(0).dtype);
      case Code::interleave:
        return typed(operand(0) == operand(1) && type == Type{type.dtype, 2 * operand(0).lanes} &&
                     type.dtype == operand(0).dtype);
      case Code::regroup:
        return typed(type.dtype != bool_ && operand(0).dtype != bool_ &&
                     bytes_of(type) == bytes_of(operand(0)));
      case Code::dot:
        return typed((type.dtype == float32 || type.dtype == int32) && operand(2) == type &&
                     operand(0) == Type{uint32, type.lanes} && operand(1) == operand(0));
      case Code::load:
      case Code::store:
      case Code::async_copy:
      case Code::prefetch:
      case Code::await:
      case Code::atomic: return check_access(instruction);
      case Code::load_matrices:
      case Code::load_transposed: return check_matrices(instruction);
      case Code::panels:
      case Code::transposed_panels: return check_panels(instruction);
      case Code::copy_panel: check_copy_panel(instruction); [[fallthrough]];
      case Code::expect_panels:
      case Code::wait_panels:
        require(kernel_.signals > 0, "names no signal");
        for (size_t i = 0; i < instruction.operands.size(); ++i) typed(operand(i) == Type{int32});
        return;
      case Code::mma: return check_mma(type);
      case Code::group_mma: return check_group_mma(instruction);
      case Code::variable:
      case Code::read: return typed(type == operand(0));
      case Code::assign: return typed(operand(0) == operand(1));
      case Code::loop:
        return typed(is_signed(type.dtype) && type == scalar && operand(0) == type &&
                     operand(1) == type && operand(2) == type);
      case Code::when: return typed(operand(0) == Type{bool_});
      case Code::shuffle:
        return typed(type == scalar && operand(0) == type && operand(1) == Type{int32});
      case Code::ballot: return typed(type == Type{uint32} && operand(0) == Type{bool_});
      case Code::count_ones: return typed(type == Type{int32} && operand(0) == Type{uint32});
      case Code::end:
      case Code::barrier:
      case Code::wait_copies:
      case Code::wait_mma:
      case Code::fence: return;
    }
  }

  void check_compute(const Instruction& instruction) const {
    const Op op = instruction.op;
    const Type type = instruction.type;
    const size_t count = instruction.operands.size();
    const Type source = operand(count - 1);
    require(source.lanes == type.lanes, "mixes lanes");
    require(accepts(op, source.dtype), "is not defined on its operands' dtype");
    require(count == 1 || operand(count - 2) == source, "mixes types");
    require(op != Op::select || operand(0) == Type{bool_, type.lanes}, "has a bad condition");

    bool fits = type.dtype == (is_comparison(op) ? bool_ : source.dtype);
    if (op == Op::bitcast) {
      fits = type.dtype != bool_ && bit_width(type.dtype) == bit_width(source.dtype);
    }
    require(fits || op == Op::cast, "has the wrong result dtype");
  }

  void check_access(const Instruction& instruction) const {
    const Code code = instruction.code;
    require(instruction.immediate < kernel_.arrays.size(), "names no array");
    const Array& array = kernel_.arrays[instruction.immediate];
    if (code == Code::prefetch) {
      return require(array.space == Space::input && operand(0).lanes == 1, "is no scalar input");
    }
    if (code == Code::async_copy) {
      const Instruction& source = kernel_.body[reg_ - 1];
      require(array.space == Space::shared && instruction.operands[1] == reg_ - 1 &&
                  source.code == Code::load &&
                  kernel_.arrays[source.immediate].space == Space::input,
              "takes no input straight to shared memory");
      require(operand(2) == Type{bool_}, "has a bad condition");
    }
    const bool only_reads = code == Code::load || code == Code::await;
    const bool is_output = array.space == Space::output || array.space == Space::streamed;
    require(only_reads || array.space != Space::input, "writes an input");
    require(code == Code::store || !is_output, "reads an output");

    const Type index = operand(0);
    const Type value = only_reads ? instruction.type : operand(1);
    require(index.dtype == int32 || index.dtype == int64, "has a bad index");
    require(index.lanes == 1 || index.lanes == value.lanes, "mixes lanes");
    require(value.dtype == array.dtype, "differs from its array in dtype");
    require(code != Code::atomic ||
                (is_integer(value.dtype) && value.lanes == 1 && instruction.type == value),
            "takes and gives one integer");
    require(code != Code::await ||
                (array.space == Space::exchange && is_integer(value.dtype) && value.lanes == 1),
            "waits for no integer of an exchange array");
    const Op op = instruction.op;
    require(code != Code::atomic || op == Op::add || op == Op::min || op == Op::max,
            "cannot combine by this op");
  }

  void check_matrices(const Instruction& load) const {
    require(load.immediate < kernel_.arrays.size(), "names no array");
    const Array& array = kernel_.arrays[load.immediate];
    require(array.space == Space::shared, "reads no shared array");
    require(operand(0) == Type{int32} || operand(0) == Type{int64}, "has a bad index");
    require(load.type.dtype == array.dtype, "differs from its array in dtype");
    const int64_t size = element_size(array.dtype);
    require(size <= 2 && load.type.lanes * size == 16, "does not give 16 bytes of small elements");
  }

  void check_mma(Type sums) const {
    const DType dtype = operand(0).dtype;
    const int size = is_float(dtype) ? 2 : 1;
    require(dtype != bool_ && element_size(dtype) == size, "is not defined on its operands' dtype");
    require(operand(0).lanes == 16 / size && operand(1) == Type{dtype, 8 / size} &&
                operand(2) == sums && sums == Type{is_float(dtype) ? float32 : int32, 4},
            "has the wrong types");
  }

  void check_holds_panels(const Instruction& access) const {
    require(access.immediate < kernel_.arrays.size(), "names no array");
    const Array& array = kernel_.arrays[access.immediate];
    require(array.space == Space::shared && is_half(array.dtype),
            "reads no shared array of 16-bit floats");
  }

  void check_copy_panel(const Instruction& copy) const {
    check_holds_panels(copy);
    const Instruction& map = kernel_.body[copy.operands[2]];
    require(map.code == Code::constant && std::cmp_less(map.immediate, kernel_.tensor_maps),
            "names no tensor map");
  }

  void check_panels(const Instruction& panels) const {
    check_holds_panels(panels);
    require(operand(0) == Type{int32} || operand(0) == Type{int64}, "has a bad index");
    require(kernel_.body[panels.operands[1]].code == Code::constant && panels.type == Type{uint64},
            "has the wrong types");
  }

  void check_group_mma(const Instruction& product) const {
    constexpr int kMostSums = 32;
    const auto& operands = product.operands;
    const int sums = count_sums(kernel_, product);
    const auto factors = std::ssize(operands) - sums;
    require(sums > 0 && sums <= kMostSums && factors > 0 && factors % 2 == 0,
            "has the wrong number of operands");
    require(kernel_.threads % kWarpGroup == 0, "has no whole groups of warps");
    for (int n = 0; n < sums; ++n) {
      require(kernel_.body[operands[n]].code == Code::variable && operand(n) == Type{float32, 4},
              "has the wrong types");
    }
    const auto dtype_in_panels = [&](Reg reg) -> std::optional<DType> {
      const Instruction& factor = kernel_.body[reg];
      if (factor.code != Code::panels && factor.code != Code::transposed_panels) return {};
      return kernel_.arrays[factor.immediate].dtype;
    };
    const std::optional<DType> dtype = dtype_in_panels(operands.back());
    for (size_t n = sums; n < operands.size(); n += 2) {
      require(dtype && dtype_in_panels(operands[n + 1]) == dtype &&
                  (dtype_in_panels(operands[n]) == dtype || operand(n) == Type{*dtype, 8}),
              "has the wrong factors");
    }
  }

  const Kernel& kernel_;
  Reg reg_ = 0;
  std::vector<bool> visible_;
  std::vector<Reg> regions_;  // The open ones, by their first instruction.
};

}  // namespace

void verify(const Kernel& kernel) {
  check(is_identifier(kernel.name), "a kernel's name is not an identifier");
  check(kernel.threads >= 1 && kernel.threads <= kMaxThreads,
        "a block has a bad number of threads");
  for (const Array& array : kernel.arrays) {
    check(array.space != Space::shared || array.size > 0, "a shared array has no size");
    check(array.space == Space::input || !array.overwritable, "only an input is overwritable");
    check(array.space == Space::shared || !array.takes_over, "only a shared array takes over");
  }
  check(!kernel.has_table || LaunchTable(kernel).capacity > 0,
        "a kernel's words do not fit a table");
  check(!kernel.has_table || kernel.tensor_maps == 0, "a table holds no tensor map");
  Verifier(kernel).run();
}

void verify(const Kernel& kernel, const Target& target) {
  verify(kernel);
  for (Reg reg = 0; reg < std::ssize(kernel.body); ++reg) {
    const Instruction& instruction = kernel.body[reg];
    check(instruction.code != Code::dot || has_dot(target, instruction.type),
          "the target has no such dot product");
    const int lowest = lowest_sm(kernel, instruction);
    if (target.sm >= lowest) continue;
    fail(absl::StrCat("in kernel ", kernel.name, ", `", to_string(kernel, reg), "` needs sm_",
                      lowest));
  }
  if (!target.is_gpu()) return check(kernel.threads == 1, "a CPU block has one thread");

  check(target.sm >= kOldestGpu, "unknown GPU architecture");
  check(target.has_dependent_launch() || !kernel.starts_early, "no older GPU starts early");
  check(target.sm == kHopper || !has_group_mma(kernel), "no later GPU has group_mma");
  check(std::ranges::count(kernel.arrays, Space::streamed, &Array::space) == 0,
        "only a CPU streams its results");
  check(shared_bytes(kernel) <= target.shared_bytes, "a block asks for too much shared memory");
  check(kernel.resident_blocks <= target.resident_blocks(kernel.threads),
        "a kernel asks for more resident blocks than the GPU holds");
  check(parameter_bytes(kernel) <= target.parameter_bytes,
        "a kernel has more parameters than the driver takes");
}

}  // namespace lazyfuse::ir
