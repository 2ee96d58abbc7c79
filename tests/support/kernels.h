// Kernel IR written by hand, and ways to run it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/kernel/kernel.h"
#include "tests/support/simulator.h"

namespace lazyfuse::testing {

inline const std::vector<DType> kAllDTypes{bool_,    int8,    int16,  int32,  int64,
                                           uint8,    uint16,  uint32, uint64, float16,
                                           bfloat16, float32, float64};

// A launch, with the buffers that it reads and writes.
struct Program {
  using Reg = ir::Reg;

  explicit Program(int threads = 1, int64_t blocks = 1);

  // Each gives the array's number, which is also its key in `buffers`. Arrays come before
  // parameters.
  int input(DType dtype, const std::vector<Bits>& elements);
  int output(DType dtype, int64_t size);
  int scratch(DType dtype, int64_t size);
  int counter();
  int shared(DType dtype, int64_t size);

  Reg add(const ir::Instruction& instruction);
  ir::Type type(Reg reg) const { return launch.kernel.body[reg].type; }

  Reg parameter(DType dtype, Bits value);
  Reg constant(double value, ir::Type type = {});
  Reg thread() { return add({ir::Code::thread_index}); }
  Reg block() { return add({ir::Code::block_index}); }
  Reg compute(ir::Op op, const std::vector<Reg>& operands);
  Reg convert(Reg value, DType dtype, ir::Op op = ir::Op::cast);
  Reg load(int array, Reg index, int lanes = 1, bool aligned = false);
  void store(int array, Reg index, Reg value, bool aligned = false);
  Reg variable(Reg first) { return add({ir::Code::variable, type(first), {first}}); }
  Reg read(Reg variable) { return add({ir::Code::read, type(variable), {variable}}); }
  void assign(Reg variable, Reg value) { add({ir::Code::assign, {}, {variable, value}}); }
  void when(Reg condition, const std::function<void()>& body);
  void loop(Reg begin, Reg end, Reg step, const std::function<void(Reg)>& body);

  ir::Launch launch;
  Buffers buffers;
};

std::string bytes_of(DType dtype, const std::vector<Bits>& elements);

// That of the default device if it is a GPU; else every vector width that this CPU can run.
std::vector<ir::Target> runnable_targets();

// Gives the buffers after the launch, compiled for one of runnable_targets().
Buffers run_on_device(const Program& program, const ir::Target& target);
Buffers run_simulated(const Program& program);

// ---- Programs that several tests share

// An elementwise op on inputs x, y and a condition, or with a constant in the place of y.
struct Case {
  Signature signature;
  bool constant_y = false;
  Bits y = 0;
};

// Every op that takes the dtype, and every cast from it.
std::vector<Case> cases_for(DType dtype);

// Arrays 0, 1 and 2 are the inputs, whose size is a multiple of 64. Case i writes array 3 + i.
Program elementwise_program(const std::vector<Case>& cases, int lanes, const std::vector<Bits>& x,
                            const std::vector<Bits>& y, const std::vector<Bits>& condition);

// A step of total_program() to leave out.
enum class Omit : uint8_t { nothing, barrier, release, acquire, reset };

// Writes the sum of `values` to array 1. Blocks add up their share, by shuffles and shared memory
// if they have more than one thread, and the last to finish adds the blocks' sums.
Program total_program(DType dtype, const std::vector<Bits>& values, int threads, int blocks,
                      Omit omit = Omit::nothing);

}  // namespace lazyfuse::testing
