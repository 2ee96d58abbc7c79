#include "tests/support/interpreter.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>
#include <deque>
#include <numeric>
#include <random>
#include <span>

#include "tests/support/matrix_units.h"

namespace lazyfuse::testing {
namespace {

using ir::Code;
using ir::Instruction;
using ir::Reg;
using Threads = std::vector<int>;  // Those that run an instruction, in order.

// Each instruction runs in every active thread of the block before the next one starts.
class Interpreter {
 public:
  Interpreter(const ir::Kernel& kernel, CheckedMemory& memory, CopyEngine& engine,
              std::vector<Bits> parameters)
      : kernel_(kernel),
        memory_(memory),
        engine_(engine),
        parameters_(std::move(parameters)),
        ends_(kernel.body.size()) {
    std::vector<Reg> open;
    size_t words = 0;
    for (Reg reg = 0; reg < std::ssize(kernel.body); ++reg) {
      const Instruction& instruction = kernel.body[reg];
      offsets_.push_back(words);
      words += static_cast<size_t>(kernel.threads) * instruction.type.lanes;
      if (ir::opens_region(instruction.code)) open.push_back(reg);
      if (instruction.code != Code::end) continue;
      ends_[open.back()] = reg;
      open.pop_back();
    }
    registers_.resize(words);
  }

  void run_block(int block) {
    block_ = block;
    memory_.begin_block(kernel_.threads);
    engine_.begin_block(kernel_.signals);
    Threads all(kernel_.threads);
    std::iota(all.begin(), all.end(), 0);
    try {
      run(0, static_cast<Reg>(kernel_.body.size()), all);
      require(busy_sums_.empty(), "a group_mma is never waited for");
      engine_.end_block();
    } catch (const KernelFault& fault) {
      throw KernelFault(absl::StrCat(fault.what(), ", at `", to_string(kernel_, reg_),
                                     "` in thread ", thread_, " of block ", block));
    }
  }

 private:
  std::span<Bits> lanes(Reg reg, int thread) {
    const size_t count = kernel_.body[reg].type.lanes;
    return {&registers_[offsets_[reg] + thread * count], count};
  }

  int64_t number(Reg reg, int thread, size_t lane = 0) {
    const Bits bits = lanes(reg, thread)[lane];
    const DType dtype = kernel_.body[reg].type.dtype;
    return dtype == int32 ? static_cast<int32_t>(bits) : ir::to_integer(bits, dtype);
  }

  void run(Reg first, Reg last, const Threads& active) {
    for (Reg reg = first; reg < last && !active.empty(); ++reg) {
      const Instruction& instruction = kernel_.body[reg];
      reg_ = reg;
      thread_ = active[0];
      switch (instruction.code) {
        case Code::loop: loop(reg, active); break;
        case Code::when: when(reg, active); break;
        case Code::compute: compute(reg, active); break;
        case Code::shuffle: shuffle(reg, active); break;
        case Code::ballot: ballot(reg, active); break;
        case Code::load_matrices:
        case Code::load_transposed:
        case Code::mma: run_in_warps(instruction, active); break;
        case Code::group_mma: group_mma(reg, active); break;
        case Code::wait_mma: wait_mma(instruction.immediate, active); break;
        case Code::wait_panels: wait_panels(instruction, active); break;
        case Code::barrier:
          require(std::ssize(active) == kernel_.threads, "a barrier is divergent");
          memory_.barrier();
          engine_.barrier();
          break;
        default:
          for (const int thread : active) step(instruction, thread);
      }
      if (ir::opens_region(instruction.code)) reg = ends_[reg];
    }
  }

  void when(Reg reg, Threads active) {
    const Reg condition = kernel_.body[reg].operands[0];
    std::erase_if(active, [&](int thread) { return lanes(condition, thread)[0] == 0; });
    run(reg + 1, ends_[reg], active);
  }

  void loop(Reg reg, Threads active) {
    const Instruction& instruction = kernel_.body[reg];
    const DType dtype = instruction.type.dtype;
    const Reg end = instruction.operands[1];
    const Reg stride = instruction.operands[2];
    const auto highest = static_cast<int64_t>(ir::highest(dtype));
    for (const int thread : active) {
      lanes(reg, thread)[0] = lanes(instruction.operands[0], thread)[0];
    }
    while (!active.empty()) {
      std::erase_if(active, [&](int thread) { return number(reg, thread) >= number(end, thread); });
      run(reg + 1, ends_[reg], active);
      reg_ = reg;
      for (const int thread : active) {
        thread_ = thread;
        const int64_t increment = number(stride, thread);
        require(increment > 0, "a loop's step is not positive");
        require(number(reg, thread) <= highest - increment, "a loop's counter overflows");
        lanes(reg, thread)[0] = ir::from_integer(number(reg, thread) + increment, dtype);
      }
    }
  }

  void compute(Reg reg, const Threads& active) {
    const Instruction& instruction = kernel_.body[reg];
    const auto& operands = instruction.operands;
    const Signature signature{instruction.op, kernel_.body[operands.back()].type.dtype,
                              instruction.type.dtype};
    const auto all = [&](size_t position) {
      return &registers_[offsets_[operands[std::min(position, operands.size() - 1)]]];
    };
    const Bits* x = all(0);
    const Bits* y = all(1);
    const Bits* z = all(2);
    Bits* result = &registers_[offsets_[reg]];
    const int count = instruction.type.lanes;
    for (const int thread : active) {
      for (int i = thread * count; i < (thread + 1) * count; ++i) {
        result[i] = apply_op(signature, {x[i], y[i], z[i]});
      }
    }
  }

  // Calls `use` with the first thread and the size of each active warp, which must be whole.
  void each_warp(const Threads& active, const char* fault, absl::FunctionRef<void(int, int)> use) {
    for (size_t i = 0; i < active.size();) {
      const int first = thread_ = active[i];
      const int size = std::min(ir::kWarpSize, kernel_.threads - first);
      i += size;
      require(first % ir::kWarpSize == 0 && i <= active.size() && active[i - 1] == first + size - 1,
              fault);
      use(first, size);
    }
  }

  void shuffle(Reg reg, const Threads& active) {
    const Instruction& instruction = kernel_.body[reg];
    each_warp(active, "a shuffle is divergent", [&](int first, int size) {
      for (thread_ = first; thread_ < first + size; ++thread_) {
        const int64_t lane = number(instruction.operands[1], thread_);
        require(lane >= 0 && lane < size, "a shuffle names no thread of its warp");
        lanes(reg, thread_)[0] = lanes(instruction.operands[0], first + static_cast<int>(lane))[0];
      }
    });
  }

  void ballot(Reg reg, const Threads& active) {
    const Reg condition = kernel_.body[reg].operands[0];
    each_warp(active, "a ballot is divergent", [&](int first, int size) {
      Bits votes = 0;
      for (int lane = 0; lane < size; ++lane) votes |= lanes(condition, first + lane)[0] << lane;
      for (int lane = 0; lane < size; ++lane) lanes(reg, first + lane)[0] = votes;
    });
  }

  void run_in_warps(const Instruction& instruction, const Threads& active) {
    const auto& operands = instruction.operands;
    for (size_t i = 0; i < active.size(); i += ir::kWarpSize) {
      const int first = thread_ = active[i];
      const size_t last = i + ir::kWarpSize - 1;
      require(first % ir::kWarpSize == 0 && last < active.size() &&
                  active[last] == first + ir::kWarpSize - 1,
              "a warp's matrix instruction is divergent");
      if (instruction.code == Code::mma) {
        multiply_matrices(of_warp(operands[0], first), of_warp(operands[1], first),
                          of_warp(operands[2], first), of_warp(reg_, first));
        continue;
      }
      const auto load = [&](int row, int element, int reader) {
        const int64_t start = number(operands[0], first + row);
        require(start % instruction.type.lanes == 0, "an access is misaligned");
        return memory_.load(instruction.immediate, start + element, first + reader);
      };
      load_matrices(instruction.code == Code::load_transposed, load, of_warp(reg_, first));
    }
  }

  WarpRegister of_warp(Reg reg, int first_thread) {
    const std::span<Bits> first = lanes(reg, first_thread);
    return {kernel_.body[reg].type.dtype, {first.data(), first.size() * ir::kWarpSize}};
  }

  // What the four warps from `first` on take as a factor. Loads from panels are noted.
  GroupFactor group_factor(Reg reg, int first, int count) {
    const Instruction& factor = kernel_.body[reg];
    if (!ir::info(factor.code).names_array || factor.type.lanes > 1) {
      GroupFactor rows;
      for (int warp = first; warp < first + ir::kWarpGroup; warp += ir::kWarpSize) {
        std::ranges::copy(read_rows(of_warp(reg, warp)), std::back_inserter(rows));
      }
      return rows;
    }
    const Panels panels{number(factor.operands[0], first), number(factor.operands[1], first),
                        factor.code == Code::transposed_panels};
    for (int thread = first; thread < first + ir::kWarpGroup; ++thread) {
      require(number(factor.operands[0], thread) == panels.start,
              "a group disagrees on its panels");
    }
    return read_panels(panels, count, [&](int64_t index) {
      const Bits bits = memory_.load(factor.immediate, index, CheckedMemory::kSeveral);
      unfinished_.back().push_back({factor.immediate, index, bits});
      return static_cast<double>(to_real(bits, kernel_.arrays[factor.immediate].dtype));
    });
  }

  void group_mma(Reg reg, const Threads& active) {
    require(std::ssize(active) == kernel_.threads, "a group_mma is divergent");
    const Instruction& product = kernel_.body[reg];
    const auto sums = std::span(product.operands).first(ir::count_sums(kernel_, product));
    unfinished_.emplace_back();
    busy_sums_.insert(sums.begin(), sums.end());
    for (const int thread : product.op == ir::Op::add ? Threads() : active) {
      for (const Reg sum : sums) std::ranges::fill(lanes(sum, thread), 0);
    }
    for (size_t left = sums.size(); left < product.operands.size(); left += 2) {
      for (thread_ = 0; thread_ < kernel_.threads; thread_ += ir::kWarpGroup) {
        const GroupFactor rows = group_factor(product.operands[left], thread_, 64);
        const GroupFactor columns =
            group_factor(product.operands[left + 1], thread_, 8 * static_cast<int>(sums.size()));
        for (size_t n = 0; n < sums.size(); ++n) {
          for (int warp = 0; warp < 4; ++warp) {
            multiply_lines(std::span(rows).subspan(size_t{16} * warp),
                           std::span(columns).subspan(8 * n),
                           of_warp(sums[n], thread_ + warp * ir::kWarpSize));
          }
        }
      }
    }
  }

  // Tensor cores may read their panels at any time until then.
  void wait_mma(size_t unfinished, const Threads& active) {
    require(std::ssize(active) == kernel_.threads, "a wait_mma is divergent");
    for (; unfinished_.size() > unfinished; unfinished_.pop_front()) {
      for (const auto& [array, index, bits] : unfinished_.front()) {
        require(memory_.load(array, index, CheckedMemory::kSeveral) == bits,
                "a factor changes while it is multiplied");
      }
    }
    if (unfinished == 0) busy_sums_.clear();
  }

  void wait_panels(const Instruction& wait, const Threads& active) {
    const auto asked_by = [&](int thread) {
      return std::pair(number(wait.operands[0], thread), number(wait.operands[1], thread));
    };
    require(std::ranges::count(active, asked_by(thread_), asked_by) == kernel_.threads,
            "a wait for panels is divergent");
    engine_.wait(asked_by(thread_).first, asked_by(thread_).second);
  }

  // An instruction that needs no other thread.
  void step(const Instruction& instruction, int thread) {
    thread_ = thread;
    const std::span<Bits> result = lanes(reg_, thread);
    const auto operand = [&](size_t i) { return lanes(instruction.operands[i], thread); };
    const auto given = [&](size_t i) { return number(instruction.operands[i], thread); };
    const uint64_t immediate = instruction.immediate;
    if (instruction.code == Code::read || instruction.code == Code::assign) {
      require(!busy_sums_.contains(instruction.operands[0]), "sums are used before their wait");
    }
    switch (instruction.code) {
      case Code::parameter: result[0] = parameters_[immediate]; break;
      case Code::constant: std::ranges::fill(result, immediate); break;
      case Code::thread_index: result[0] = thread; break;
      case Code::block_index: result[0] = block_; break;
      case Code::lane_index: std::iota(result.begin(), result.end(), 0); break;
      case Code::splat: std::ranges::fill(result, operand(0)[0]); break;
      case Code::extract: std::copy_n(&operand(0)[immediate], result.size(), result.begin()); break;
      case Code::count_ones: result[0] = std::popcount(operand(0)[0]); break;
      case Code::pack:
        for (size_t lane = 0; lane < result.size(); ++lane) result[lane] = operand(lane)[0];
        break;
      case Code::interleave:
        for (size_t lane = 0; lane < result.size(); ++lane)
          result[lane] = operand(lane % 2)[lane / 2];
        break;
      case Code::regroup:
        regroup({kernel_.body[instruction.operands[0]].type.dtype, operand(0)},
                {instruction.type.dtype, result});
        break;
      case Code::dot:
        for (size_t lane = 0; lane < result.size(); ++lane) {
          result[lane] =
              dot(instruction.type.dtype, operand(0)[lane], operand(1)[lane], operand(2)[lane]);
        }
        break;
      case Code::load:
        for (size_t lane = 0; lane < result.size(); ++lane) {
          result[lane] = memory_.load(immediate, index(instruction, lane, result.size()), thread);
        }
        break;
      case Code::store:
      case Code::async_copy: {
        const std::span<Bits> value = operand(1);
        if (instruction.code == Code::async_copy && operand(2)[0] == 0) std::ranges::fill(value, 0);
        for (size_t lane = 0; lane < value.size(); ++lane) {
          const int64_t element = index(instruction, lane, value.size());
          memory_.store(immediate, element, thread, value[lane]);
          if (instruction.code == Code::async_copy) memory_.withhold(immediate, element, thread);
        }
        break;
      }
      case Code::prefetch: memory_.load(immediate, index(instruction, 0, 1), thread); break;
      case Code::await: result[0] = memory_.await(immediate, index(instruction, 0, 1)); break;
      case Code::atomic:
        result[0] = memory_.atomic(instruction.op, immediate, index(instruction, 0, 1), thread,
                                   operand(1)[0]);
        break;
      case Code::variable:
      case Code::read: std::ranges::copy(operand(0), result.begin()); break;
      case Code::assign: std::ranges::copy(operand(1), operand(0).begin()); break;
      case Code::wait_copies: memory_.wait_copies(thread, immediate); break;
      case Code::panels:
      case Code::transposed_panels: break;  // A group_mma looks at their operands.
      case Code::expect_panels: engine_.expect(given(0), static_cast<int64_t>(immediate)); break;
      case Code::copy_panel:
        engine_.copy(immediate, given(0), given(1), given(2),
                     {given(3), given(4), given(5), given(6)});
        break;
      case Code::fence: memory_.fence(thread); break;
      default: throw KernelFault("the simulator does not know this instruction");
    }
  }

  // The element that one of an access's `count` lanes reaches.
  int64_t index(const Instruction& access, size_t lane, size_t count) {
    const Reg reg = access.operands[0];
    if (kernel_.body[reg].type.lanes > 1) return number(reg, thread_, lane);
    const int64_t first = number(reg, thread_);
    require(!access.aligned || (first & (count - 1)) == 0, "an access is misaligned");
    return first + static_cast<int64_t>(lane);
  }

  const ir::Kernel& kernel_;
  CheckedMemory& memory_;
  CopyEngine& engine_;
  std::vector<Bits> parameters_;
  std::vector<Reg> ends_;        // For an instruction that opens a region, the one that closes it.
  std::vector<size_t> offsets_;  // Of each register's lanes, thread after thread.
  std::vector<Bits> registers_;
  std::deque<std::vector<std::tuple<size_t, int64_t, Bits>>>
      unfinished_;  // Each group_mma's loads.
  absl::flat_hash_set<Reg> busy_sums_;
  Reg reg_ = 0;  // Where the simulation is.
  int thread_ = 0;
  int block_ = 0;
};

}  // namespace

void interpret(const ir::Kernel& kernel, int64_t blocks, std::vector<Bits> parameters,
               CopyEngine& engine, CheckedMemory& memory) {
  Interpreter interpreter(kernel, memory, engine, std::move(parameters));
  std::vector<int> order(blocks);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937(order.size()));
  for (const int block : order) interpreter.run_block(block);
}

}  // namespace lazyfuse::testing
