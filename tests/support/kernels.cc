#include "tests/support/kernels.h"

#include "codegen/compile.h"
#include "lazyfuse/runtime.h"
#include "runtime/backend.h"

namespace lazyfuse::testing {
namespace {

using ir::Code;
using ir::Op;
using ir::Reg;
using ir::Space;
using Kind = ir::Argument::Kind;

int declare(Program& program, ir::Array array, ir::Argument argument = {}) {
  program.launch.kernel.arrays.push_back(array);
  if (array.space != Space::shared) program.launch.arguments.push_back(argument);
  return static_cast<int>(program.launch.kernel.arrays.size()) - 1;
}

int declare_buffer(Program& program, ir::Array array, std::string bytes) {
  const int number = declare(program, array, {Kind::buffer, program.launch.kernel.arrays.size()});
  program.buffers[number] = std::move(bytes);
  return number;
}

// Leaves the sum of every thread's `value` in thread 0.
Reg block_sum(Program& p, Reg value, int warp_sums, Omit omit) {
  const int warps = p.launch.kernel.threads / ir::kWarpSize;
  if (warps == 0) return value;
  const Reg lane = p.compute(Op::rem, {p.thread(), p.constant(ir::kWarpSize)});
  for (int distance = 1; distance < ir::kWarpSize; distance *= 2) {
    const Reg other = p.compute(Op::bit_xor, {lane, p.constant(distance)});
    value = p.compute(Op::add, {value, p.add({Code::shuffle, p.type(value), {value, other}})});
  }
  p.when(p.compute(Op::equal, {lane, p.constant(0)}), [&] {
    p.store(warp_sums, p.compute(Op::div, {p.thread(), p.constant(ir::kWarpSize)}), value);
  });
  if (omit != Omit::barrier) p.add({Code::barrier});
  for (int warp = 1; warp < warps; ++warp) {
    value = p.compute(Op::add, {value, p.load(warp_sums, p.constant(warp))});
  }
  return value;
}

Reg strided_sum(Program& p, int array, Reg begin, Reg end, Reg step) {
  const Reg sum = p.variable(p.constant(0, {p.launch.kernel.arrays[array].dtype}));
  p.loop(begin, end, step,
         [&](Reg i) { p.assign(sum, p.compute(Op::add, {p.read(sum), p.load(array, i)})); });
  return p.read(sum);
}

}  // namespace

Program::Program(int threads, int64_t blocks) {
  launch.kernel.name = "by_hand";
  launch.kernel.threads = threads;
  launch.blocks = blocks;
}

int Program::input(DType dtype, const std::vector<Bits>& elements) {
  return declare_buffer(*this, {Space::input, dtype}, bytes_of(dtype, elements));
}

int Program::output(DType dtype, int64_t size) {
  return declare_buffer(*this, {Space::output, dtype},
                        std::string(size * element_size(dtype), '?'));
}

int Program::scratch(DType dtype, int64_t size) {
  const auto bytes = static_cast<uint64_t>(size * element_size(dtype));
  return declare(*this, {Space::exchange, dtype}, {Kind::scratch, bytes});
}

int Program::counter() { return declare(*this, {Space::exchange, uint32}, {Kind::counter}); }

int Program::shared(DType dtype, int64_t size) {
  return declare(*this, {Space::shared, dtype, size});
}

Reg Program::add(const ir::Instruction& instruction) {
  launch.kernel.body.push_back(instruction);
  return static_cast<Reg>(launch.kernel.body.size()) - 1;
}

Reg Program::parameter(DType dtype, Bits value) {
  launch.kernel.parameters.push_back(dtype);
  launch.arguments.push_back({Kind::number, value});
  return add({Code::parameter, {dtype}, {}, launch.kernel.parameters.size() - 1});
}

Reg Program::constant(double value, ir::Type type) {
  return add({Code::constant, type, {}, ir::from_double(value, type.dtype)});
}

Reg Program::compute(Op op, const std::vector<Reg>& operands) {
  ir::Type result = type(operands.back());
  if (ir::is_comparison(op)) result.dtype = bool_;
  return add({Code::compute, result, {operands.begin(), operands.end()}, 0, op});
}

Reg Program::convert(Reg value, DType dtype, Op op) {
  return add({Code::compute, {dtype, type(value).lanes}, {value}, 0, op});
}

Reg Program::load(int array, Reg index, int lanes, bool aligned) {
  const ir::Type result{launch.kernel.arrays[array].dtype, lanes};
  return add({Code::load, result, {index}, static_cast<uint64_t>(array), Op::identity, aligned});
}

void Program::store(int array, Reg index, Reg value, bool aligned) {
  add({Code::store, {}, {index, value}, static_cast<uint64_t>(array), Op::identity, aligned});
}

void Program::when(Reg condition, const std::function<void()>& body) {
  add({Code::when, {}, {condition}});
  body();
  add({Code::end});
}

void Program::loop(Reg begin, Reg end, Reg step, const std::function<void(Reg)>& body) {
  body(add({Code::loop, type(begin), {begin, end, step}}));
  add({Code::end});
}

std::string bytes_of(DType dtype, const std::vector<Bits>& elements) {
  std::string bytes(elements.size() * element_size(dtype), 0);
  for (int64_t i = 0; i < std::ssize(elements); ++i) set_element(bytes, dtype, i, elements[i]);
  return bytes;
}

std::vector<ir::Target> runnable_targets() {
  if (const auto gpu = runtime::backend(default_device()).gpu_target()) return {*gpu};
  std::vector<ir::Target> targets;
  for (ir::Target cpu = codegen::host_target(); cpu.vector_bytes >= 16; cpu.vector_bytes /= 2) {
    targets.push_back(cpu);
  }
  return targets;
}

Buffers run_on_device(const Program& program, const ir::Target& target) {
  runtime::Backend& device = runtime::backend(default_device());
  const auto& [kernel, blocks, arguments] = program.launch;
  Buffers buffers = program.buffers;

  std::vector<std::shared_ptr<runtime::Buffer>> held;
  const auto allocate = [&](size_t bytes) {
    return held.emplace_back(device.allocator.allocate(static_cast<int64_t>(bytes)))->address();
  };
  std::map<ir::Id, runtime::Address> addresses;
  for (const auto& [id, bytes] : buffers) {
    addresses[id] = allocate(bytes.size());
    device.upload(addresses[id], bytes.data(), std::ssize(bytes));
  }
  std::vector<uint64_t> words;
  for (const auto& [kind, value] : arguments) {
    switch (kind) {
      case Kind::buffer: words.push_back(addresses[static_cast<ir::Id>(value)]); break;
      case Kind::scratch: words.push_back(allocate(value)); break;
      case Kind::counter: words.push_back(device.counter()); break;
      default: words.push_back(value);
    }
  }

  const int64_t worth_threads = int64_t{1} << 30;
  device.launch(device.load(kernel, codegen::compile(kernel, target)), {blocks, worth_threads},
                words);
  for (auto& [id, bytes] : buffers) device.download(bytes.data(), addresses[id], std::ssize(bytes));
  return buffers;
}

Buffers run_simulated(const Program& program) {
  Buffers buffers = program.buffers;
  simulate(program.launch, buffers);
  return buffers;
}

std::vector<Case> cases_for(DType dtype) {
  std::vector<Case> cases;
  for (const ir::OpInfo& info : ir::kOps) {
    const Op op = info.op;
    if (!ir::is_elementwise(op) || info.use != ir::OpInfo::Use::open) continue;
    if (!ir::accepts(op, dtype) || op == Op::fma) continue;  // That has a test of its own.
    if (op == Op::cast || op == Op::bitcast) {
      for (const DType to : kAllDTypes) {
        const bool same_size = to != bool_ && element_size(to) == element_size(dtype);
        if (op == Op::cast || same_size) cases.push_back({{op, dtype, to}});
      }
      continue;
    }
    const Signature signature{op, dtype, ir::is_comparison(op) ? bool_ : dtype};
    cases.push_back({signature});
    // A constant operand takes these ops another way through LLVM.
    if (op == Op::div || op == Op::min || op == Op::max ||
        (op == Op::rem && !ir::is_float(dtype))) {
      for (const int y : {0, -1, 6}) cases.push_back({signature, true, ir::from_integer(y, dtype)});
    }
  }
  return cases;
}

Program elementwise_program(const std::vector<Case>& cases, int lanes, const std::vector<Bits>& x,
                            const std::vector<Bits>& y, const std::vector<Bits>& condition) {
  const DType dtype = cases[0].signature.from;
  Program p(1, std::ssize(x) / lanes);
  const Reg index = p.compute(Op::mul, {p.block(), p.constant(lanes)});
  const Reg first = p.load(p.input(dtype, x), index, lanes, true);
  const Reg second = p.load(p.input(dtype, y), index, lanes, true);
  const Reg holds = p.load(p.input(bool_, condition), index, lanes, true);
  for (const Case& one : cases) {
    const auto [op, from, to] = one.signature;
    const Reg other = one.constant_y ? p.add({Code::constant, {dtype, lanes}, {}, one.y}) : second;
    const Reg result = op == Op::select     ? p.compute(op, {holds, first, other})
                       : ir::arity(op) == 2 ? p.compute(op, {first, other})
                                            : p.convert(first, to, op);
    p.store(p.output(to, std::ssize(x)), index, result, true);
  }
  return p;
}

Program total_program(DType dtype, const std::vector<Bits>& values, int threads, int blocks,
                      Omit omit) {
  Program p(threads, blocks);
  const int input = p.input(dtype, values);
  const int total = p.output(dtype, 1);
  const int warp_sums = p.shared(dtype, ir::kWarpSize);
  const int block_sums = p.scratch(dtype, blocks);
  const int counter = p.counter();
  const Reg zero = p.constant(0);

  const Reg begin =
      p.compute(Op::add, {p.compute(Op::mul, {p.block(), p.constant(threads)}), p.thread()});
  const Reg own =
      strided_sum(p, input, begin, p.parameter(int32, values.size()), p.constant(threads * blocks));
  const Reg sum = block_sum(p, own, warp_sums, omit);

  p.when(p.compute(Op::equal, {p.thread(), zero}), [&] {
    p.store(block_sums, p.block(), sum);
    if (omit != Omit::release) p.add({Code::fence});
    const Reg earlier = p.add({Code::atomic,
                               {uint32},
                               {zero, p.constant(1, {uint32})},
                               static_cast<uint64_t>(counter),
                               Op::add});
    p.when(p.compute(Op::equal, {earlier, p.constant(blocks - 1, {uint32})}), [&] {
      if (omit != Omit::acquire) p.add({Code::fence});
      p.store(total, zero, strided_sum(p, block_sums, zero, p.constant(blocks), p.constant(1)));
      if (omit != Omit::reset) p.store(counter, zero, p.constant(0, {uint32}));
    });
  });
  return p;
}

}  // namespace lazyfuse::testing
