// Compiled kernels, run on the default device.
#include "codegen/compile.h"

#include <gmock/gmock.h>

#include <random>
#include <ranges>
#include <set>
#include <thread>

#include "lazyfuse/error.h"
#include "runtime/cpu/object_loader.h"
#include "tests/support/kernels.h"

namespace lazyfuse::testing {
namespace {

using ir::Code;
using ir::Op;
using ir::Reg;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Bits wrapped(Bits bits, DType dtype) {
  return dtype == bool_ ? bits % 2 : ir::convert(bits, uint64, ir::unsigned_like(dtype));
}

// Values at which some op or cast changes its behaviour.
std::vector<Bits> edges(DType dtype) {
  std::vector<Bits> values;
  const auto around = [&](Bits bits) {
    for (const Bits step : {-1, 0, 1}) values.push_back(wrapped(bits + step, dtype));
  };
  around(ir::lowest(dtype));
  around(ir::highest(dtype));
  if (ir::is_float(dtype)) {
    const std::vector<std::vector<double>> kinds{
        {0, 0.5, 1, 2.5, 3, 1 + 0x1p-8, 1 + 0x1p-11},             // Ties.
        {0x1p7, 0x1p8, 0x1p15, 0x1p16, 0x1p31, 0x1p32, 0x1p63},   // The ends of integers' ranges,
        {0x1p64, 65520, 0x1p-25, 0x1p-126, 0x1p-134, 0x1p-1022},  // of floats',
        {88.72283, 103.9, 149, 709.7827128, 745.1, 1024, 1074},   // and of exponentials'.
        {3e-20, 1e10, 2e38, 1e308},
    };
    for (const double size : std::views::join(kinds)) {
      around(ir::from_double(size, dtype));
      around(ir::from_double(-size, dtype));
    }
    return values;
  }
  // Shift counts, and ties between two floats of each precision.
  for (const Bits size : {0UL, 3UL, 8UL, 16UL, 32UL, 64UL, 257UL, 2049UL, 65520UL, 0x1000001UL,
                          0x1010000UL, 0x40400000UL, 0x80800000UL, 0x20000000000001UL,
                          0x4040000000000000UL, 0x4000004000000000UL, 0x8080000000000000UL}) {
    around(size);
    around(-size);
  }
  return values;
}

struct Operands {
  std::vector<Bits> x;
  std::vector<Bits> y;
  std::vector<Bits> condition;
};

// Every pair of edges, every value of a dtype that has few, and then random bits and small numbers.
Operands operands_for(DType dtype) {
  std::mt19937_64 random(1);
  Operands operands;
  const auto add = [&](Bits x, Bits y) {
    operands.x.push_back(wrapped(x, dtype));
    operands.y.push_back(wrapped(y, dtype));
    operands.condition.push_back(random() % 2);
  };
  const std::vector<Bits> some = edges(dtype);
  for (const Bits x : some) {
    for (const Bits y : some) add(x, y);
  }
  for (Bits x = 0; element_size(dtype) <= 2 && ir::is_element(x, dtype); ++x) add(x, random());
  std::uniform_real_distribution<double> small(-10, 10);
  for (int i = 0; i < 2000 || operands.x.size() % 64 != 0; ++i) {
    if (i % 2 == 0) add(random(), random() >> (random() % 64));
    if (i % 2 == 1)
      add(ir::from_double(small(random), dtype), ir::from_double(small(random), dtype));
  }
  return operands;
}

std::vector<Expected> expected_of(const std::vector<Case>& cases, const Operands& operands) {
  const DType dtype = cases[0].signature.from;
  const Shape shape{operands.x.size()};
  ir::Graph graph;
  const ir::Id x = graph.add({{Op::input, dtype, shape, ir::Numbered{0}}});
  const ir::Id y = graph.add({{Op::input, dtype, shape, ir::Numbered{1}}});
  const ir::Id condition = graph.add({{Op::input, bool_, shape, ir::Numbered{2}}});
  Feed feed{{bytes_of(dtype, operands.x), bytes_of(dtype, operands.y),
             bytes_of(bool_, operands.condition)}};
  for (const Case& one : cases) {
    const Op op = one.signature.op;
    ir::Ids ids{x, y};
    if (one.constant_y) {
      ids[1] =
          graph.add({{Op::scalar, dtype, {}, ir::Numbered{static_cast<int>(feed.scalars.size())}}});
      feed.scalars.push_back(one.y);
    }
    if (op == Op::select) ids.insert(ids.begin(), condition);
    ids.resize(ir::arity(op));
    graph.outputs.push_back(graph.add({{op, one.signature.to, shape}, ids}));
  }
  return run_oracle(graph, feed, Math::library);
}

Expected exactly(DType dtype, const std::string& bytes) {
  Expected expected{dtype, {}};
  for (int64_t i = 0; i < std::ssize(bytes) / element_size(dtype); ++i) {
    expected.elements.push_back(Range::exactly(element(bytes, dtype, i)));
  }
  return expected;
}

class Compiled : public ::testing::TestWithParam<DType> {};

TEST_P(Compiled, ElementwiseOpsMatchTheOracleAndAgreeAtEveryWidth) {
  const DType dtype = GetParam();
  const std::vector<Case> cases = cases_for(dtype);
  const Operands operands = operands_for(dtype);
  const std::vector<Expected> oracle = expected_of(cases, operands);
  for (const ir::Target& target : runnable_targets()) {
    std::vector<Expected> expected = oracle;
    const int full = target.vector_bytes / static_cast<int>(element_size(dtype));
    for (const int lanes : std::set{1, 2, full, std::min(2 * full, 64)}) {
      const Buffers results = run_on_device(
          elementwise_program(cases, lanes, operands.x, operands.y, operands.condition), target);
      for (int i = 0; i < std::ssize(cases); ++i) {
        const auto [op, from, to] = cases[i].signature;
        EXPECT_EQ(find_mismatch(expected[i], results.at(3 + i)), "")
            << ir::name(op) << " to " << to << (cases[i].constant_y ? " with a constant" : "")
            << ", " << lanes << " lanes, registers of " << target.vector_bytes << " bytes";
        if (lanes == 1 && ir::is_library_math(op)) expected[i] = exactly(to, results.at(3 + i));
      }
    }
  }
}

// Moves 64 lanes in every way that there is, and so tests the simulator too.
TEST_P(Compiled, AccessesAndLaneMovesPutEachElementInItsPlace) {
  constexpr int kLanes = 64;
  const DType dtype = GetParam();
  std::mt19937_64 random(2);
  std::vector<Bits> x(2 * kLanes);
  for (Bits& value : x)
    value = ir::from_integer(static_cast<int64_t>(random() % (dtype == bool_ ? 2 : 100)), dtype);

  Program p;
  const int input = p.input(dtype, x);
  p.shared(int8, 3);
  const int shared = p.shared(dtype, 2 * kLanes);
  const int shifted = p.output(dtype, kLanes + 1);
  const int gathered = p.output(dtype, kLanes);
  const int scattered = p.output(dtype, kLanes);
  const int mixed = p.output(dtype, 8);
  const Reg zero = p.constant(0);
  const Reg one = p.parameter(int64, 1);
  const Reg number = p.parameter(dtype, x[7]);
  const Reg backward = p.compute(Op::sub, {p.constant(kLanes - 1, {int32, kLanes}),
                                           p.add({Code::lane_index, {int32, kLanes}})});

  p.store(shared, one, p.load(input, p.constant(3), kLanes));
  p.store(shifted, one, p.load(shared, one, kLanes));
  p.store(shifted, zero, number);
  p.store(gathered, zero, p.load(input, backward, kLanes), true);
  const Reg upper = p.load(input, p.constant(kLanes), kLanes, true);
  p.store(scattered, backward, upper);
  p.store(mixed, zero, p.add({Code::extract, {dtype, 4}, {upper}, 5}), true);
  p.store(mixed, p.constant(4), p.add({Code::splat, {dtype, 2}, {number}}), true);
  const Reg last = p.add({Code::extract, {dtype}, {upper}, kLanes - 1});
  p.store(mixed, p.constant(6), p.add({Code::pack, {dtype, 2}, {last, number}}), true);

  Buffers expected = p.buffers;
  std::vector<Bits> moved(x.begin() + 2, x.begin() + 3 + kLanes);
  moved[0] = x[7];
  expected[shifted] = bytes_of(dtype, moved);
  expected[gathered] = bytes_of(dtype, {x.rbegin() + kLanes, x.rend()});
  expected[scattered] = bytes_of(dtype, {x.rbegin(), x.rbegin() + kLanes});
  expected[mixed] = bytes_of(dtype, {x[69], x[70], x[71], x[72], x[7], x[7], x[127], x[7]});
  EXPECT_EQ(run_simulated(p), expected);
  for (const ir::Target& target : runnable_targets()) EXPECT_EQ(run_on_device(p, target), expected);
}

INSTANTIATE_TEST_SUITE_P(Backend, Compiled, ::testing::ValuesIn(kAllDTypes),
                         ::testing::PrintToStringParamName());

// The programs also run in turn on one counter, so each must leave it 0.
TEST(Backend, TheLastBlockAddsWhatTheOthersWrote) {
  const ir::Target target = runnable_targets()[0];
  for (const DType dtype : {uint8, int16, float16, float32, int64, float64}) {
    // Small enough for every order to give one sum, and for a 64-bit sum to need both halves.
    const int64_t unit = element_size(dtype) == 8 ? (int64_t{1} << 33) + 1 : 1;
    std::vector<Bits> values(2001);
    for (int i = 0; i < 2001; ++i) values[i] = ir::from_integer(i % 3 * unit, dtype);
    const std::string sum = bytes_of(dtype, {ir::from_integer(2001 * unit, dtype)});
    EXPECT_EQ(run_simulated(total_program(dtype, values, 96, 7)).at(1), sum) << dtype;
    const Program program = total_program(dtype, values, target.is_gpu() ? 96 : 1, 37);
    EXPECT_EQ(run_on_device(program, target).at(1), sum) << dtype;
  }
}

// (1 + e)(1 - e) - 1 is -e^2, or 0 if the product is rounded. The narrowest target calls libm.
TEST(Backend, FmaRoundsOnce) {
  for (const auto& [dtype, e] : {std::pair(float32, 0x1p-20), std::pair(float64, 0x1p-40)}) {
    const auto filled = [&](double value) { return std::vector(4, ir::from_double(value, dtype)); };
    Program p;
    const std::array inputs{p.input(dtype, filled(1 + e)), p.input(dtype, filled(1 - e)),
                            p.input(dtype, filled(-1))};
    const int output = p.output(dtype, 4);
    const Reg zero = p.constant(0);
    const auto load = [&](int i) { return p.load(inputs[i], zero, 4); };
    p.store(output, zero,
            p.add({Code::compute, {dtype, 4}, {load(0), load(1), load(2)}, 0, Op::fma}));

    const std::string expected = bytes_of(dtype, filled(-e * e));
    EXPECT_EQ(run_simulated(p).at(output), expected);
    for (const ir::Target& target : runnable_targets()) {
      EXPECT_EQ(run_on_device(p, target).at(output), expected) << target.vector_bytes;
    }
  }
}

// Where this CPU cannot run it, the widest code must at least find its SLEEF functions.
TEST(Backend, CodeForAvx512Links) {
  const std::vector<Bits> zeros(64);
  for (const DType dtype : {uint8, int32, float16, bfloat16, float32, float64}) {
    const ir::Kernel kernel =
        elementwise_program(cases_for(dtype), 16, zeros, zeros, zeros).launch.kernel;
    const std::string object = codegen::compile(kernel, {.vector_bytes = 64});
    EXPECT_EQ(object.find("_u10avx512f") != std::string::npos, ir::is_float(dtype)) << dtype;
    EXPECT_NE(runtime::load_object(object, kernel.name), nullptr);
  }
}

TEST(Backend, ThreadsCompileAtOnceAndGetTheSameCode) {
  const std::vector<Bits> zeros(64);
  const ir::Kernel kernel =
      elementwise_program({{{Op::tanh, float32, float32}}}, 4, zeros, zeros, zeros).launch.kernel;
  const auto both = [&] {
    return codegen::compile(kernel, kSimulatedGpu) +
           codegen::compile(kernel, codegen::host_target());
  };
  std::vector<std::string> codes(4);
  std::vector<std::jthread> threads;
  threads.reserve(codes.size());
  for (std::string& code : codes) threads.emplace_back([&] { code = both(); });
  threads.clear();
  EXPECT_THAT(codes, ::testing::Each(both()));
}

TEST(Backend, WhatLlvmWouldDieOnThrows) {
  const auto refuses = [](const Program& program, const ir::Target& target, const char* why) {
    EXPECT_THAT([&] { codegen::compile(program.launch.kernel, target); },
                ThrowsMessage<Error>(HasSubstr(why)));
  };
  Program p;
  refuses(p, {.sm = 70}, "unknown GPU architecture");
  refuses(p, {.vector_bytes = 8}, "unknown CPU vector width");
  refuses(Program(32), codegen::host_target(), "one thread");
  ir::Target old_gpu = kSimulatedGpu;
  old_gpu.sm = 75;
  Program product(32);
  product.add({Code::mma,
               {float32, 4},
               {product.constant(0, {bfloat16, 8}), product.constant(0, {bfloat16, 4}),
                product.constant(0, {float32, 4})}});
  refuses(product, old_gpu, "needs sm_80");
  refuses(total_program(float32, {}, 64, 2), {.sm = 90}, "too much shared memory");
  Program crowded(1024);
  crowded.launch.kernel.resident_blocks = 3;
  refuses(crowded, kSimulatedGpu, "more resident blocks");
  p.add({Code::barrier});
  refuses(p, codegen::host_target(), "barrier");
  p.add({Code::end});
  refuses(p, kSimulatedGpu, "closes no region");
}

}  // namespace
}  // namespace lazyfuse::testing
