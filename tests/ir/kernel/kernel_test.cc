// The printer, the verifier and the simulator of kernel IR.
#include <gmock/gmock.h>

#include <set>

#include "lazyfuse/error.h"
#include "tests/support/kernels.h"

namespace lazyfuse::testing {
namespace {

using ir::Code;
using ir::Op;
using ir::Reg;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// The arrays of small_program().
constexpr int kInput = 0;
constexpr int kOutput = 1;
constexpr int kShared = 2;
constexpr int kScratch = 3;
constexpr int kThreads = 64;

// Correct as it stands: each thread copies one element.
Program small_program() {
  Program p(kThreads);
  p.input(float32, std::vector<Bits>(kThreads));
  p.output(float32, kThreads);
  p.shared(float32, kThreads);
  p.scratch(float32, kThreads);
  const Reg thread = p.thread();
  p.store(kOutput, thread, p.load(kInput, thread));
  return p;
}

struct Mistake {
  const char* complaint;
  std::function<void(Program&)> make;
};

void mma(Program& p, DType dtype, int lanes) {
  const Reg a = p.constant(0, {dtype, lanes});
  const Reg b = p.constant(0, {dtype, lanes / 2});
  p.add({Code::mma, {float32, 4}, {a, b, p.constant(0, {float32, 4})}});
}

Reg real(Program& p, int lanes = 1) { return p.constant(1, {float32, lanes}); }
Reg is_first(Program& p) { return p.compute(Op::equal, {p.thread(), p.constant(0)}); }
Reg neighbour(Program& p) { return p.compute(Op::bit_xor, {p.thread(), p.constant(1)}); }

TEST(KernelText, IsReadable) {
  Program p = small_program();
  p.when(p.parameter(bool_, 1), [&] {
    const Reg x = p.load(kShared, 0, 4, true);
    p.compute(Op::add, {x, p.constant(0.5, {float32, 4})});
  });
  EXPECT_EQ(to_string(p.launch.kernel), R"(kernel by_hand
threads 64
@0 = input float32
@1 = output float32
@2 = shared float32[64]
@3 = exchange float32
parameters bool
  %0 = thread_index : int32
  %1 = load @0 %0 : float32
  store @1 %0 %1
  %3 = parameter 0 : bool
  when %3
    %5 = load aligned @2 %0 : float32 x 4
    %6 = constant 0.5 : float32 x 4
    %7 = add %5 %6 : float32 x 4
  end
)");
}

TEST(KernelText, ChangesWithEveryField) {
  const ir::Kernel original = total_program(float32, {}, 32, 2).launch.kernel;
  std::set<std::string> texts{to_string(original)};
  const auto expect_new = [&](const std::function<void(ir::Kernel&)>& change) {
    ir::Kernel kernel = original;
    change(kernel);
    EXPECT_TRUE(texts.insert(to_string(kernel)).second) << to_string(kernel);
  };
  expect_new([](ir::Kernel& k) { k.name += "2"; });
  expect_new([](ir::Kernel& k) { k.threads = 64; });
  expect_new([](ir::Kernel& k) { k.parameters[0] = int64; });
  expect_new([](ir::Kernel& k) { k.arrays[0].space = ir::Space::exchange; });
  expect_new([](ir::Kernel& k) { k.arrays[0].dtype = int8; });
  expect_new([](ir::Kernel& k) { k.arrays[0].size = 1; });
  for (size_t i = 0; i < original.body.size(); ++i) {
    expect_new([&](ir::Kernel& k) { k.body[i].code = Code::pack; });
    expect_new([&](ir::Kernel& k) { k.body[i].type.dtype = uint16; });
    expect_new([&](ir::Kernel& k) { k.body[i].type.lanes = 2; });
    expect_new([&](ir::Kernel& k) { k.body[i].operands.push_back(0); });
    expect_new([&](ir::Kernel& k) { k.body[i].immediate += 1; });
    expect_new([&](ir::Kernel& k) { k.body[i].op = Op::erf; });
    expect_new([&](ir::Kernel& k) { k.body[i].aligned = true; });
  }
  for (const Bits bits : {0x0U, 0x80000000U, 0x7fc00000U, 0x7fc00001U}) {  // Zeros and NaNs.
    expect_new([&](ir::Kernel& k) { k.body.push_back({Code::constant, {float32}, {}, bits}); });
  }
}

TEST(KernelLayout, SharedArraysStartAtMultiplesOf64Bytes) {
  Program p;
  p.shared(int8, 1);
  p.input(float32, {});
  const int second = p.shared(float64, 9);
  EXPECT_EQ(shared_offset(p.launch.kernel, second), 64);
  EXPECT_EQ(shared_bytes(p.launch.kernel), 192);
}

TEST(KernelVerifier, NamesEachMistake) {
  const std::vector<Mistake> mistakes{
      {"identifier", [](Program& p) { p.launch.kernel.name = "a b"; }},
      {"number of threads", [](Program& p) { p.launch.kernel.threads = 2048; }},
      {"no size", [](Program& p) { p.shared(int8, 0); }},
      {"number of lanes", [](Program& p) { real(p, 3); }},
      {"number of lanes", [](Program& p) { real(p, 128); }},
      {"number of operands", [](Program& p) { p.compute(Op::add, {0}); }},
      {"not elementwise", [](Program& p) { p.compute(Op::reduce, {0, 0}); }},
      {"not visible", [](Program& p) { p.add({Code::splat, {}, {99}}); }},
      {"not visible", [](Program& p) { p.compute(Op::neg, {2}); }},  // The store.
      {"not visible",
       [](Program& p) {
         Reg counter = 0;
         p.loop(0, 0, 0, [&](Reg i) { counter = i; });
         p.compute(Op::neg, {counter});
       }},
      {"region open", [](Program& p) { p.add({Code::when, {}, {is_first(p)}}); }},
      {"closes no region", [](Program& p) { p.add({Code::end}); }},
      {"variable", [](Program& p) { p.compute(Op::neg, {p.variable(0)}); }},
      {"variable", [](Program& p) { p.read(0); }},
      {"no parameter", [](Program& p) { p.add({Code::parameter}); }},
      {"overflows", [](Program& p) { p.add({Code::constant, {bool_}, {}, 2}); }},
      {"not defined", [](Program& p) { p.compute(Op::sqrt, {0}); }},
      {"mixes types", [](Program& p) { p.compute(Op::add, {0, real(p)}); }},
      {"mixes types", [](Program& p) { p.compute(Op::add, {real(p), real(p, 2)}); }},
      {"bad condition", [](Program& p) { p.compute(Op::select, {0, 0, 0}); }},
      {"result dtype", [](Program& p) { p.convert(0, int64, Op::bitcast); }},
      {"result dtype", [](Program& p) { p.convert(0, int64, Op::neg); }},
      {"last lane", [](Program& p) { p.add({Code::extract, {float32, 2}, {real(p, 4)}, 3}); }},
      {"wrong types", [](Program& p) { p.when(0, [] {}); }},
      {"wrong types", [](Program& p) { p.loop(0, p.constant(1, {int64}), 0, [](Reg) {}); }},
      {"wrong types", [](Program& p) { p.assign(p.variable(0), real(p)); }},
      {"wrong types", [](Program& p) { p.add({Code::pack, {int32, 2}, {0, real(p)}}); }},
      {"wrong types", [](Program& p) { p.add({Code::shuffle, {float32, 2}, {real(p, 2), 0}}); }},
      {"operands' dtype", [](Program& p) { mma(p, float32, 4); }},
      {"wrong types", [](Program& p) { mma(p, float16, 16); }},
      {"no shared array",
       [](Program& p) { p.add({Code::load_matrices, {float32, 4}, {0}, kInput}); }},
      {"small elements",
       [](Program& p) { p.add({Code::load_transposed, {float32, 4}, {0}, kShared}); }},
      {"no array", [](Program& p) { p.store(9, 0, 0); }},
      {"writes an input", [](Program& p) { p.store(kInput, 0, real(p)); }},
      {"reads an output", [](Program& p) { p.load(kOutput, 0); }},
      {"bad index", [](Program& p) { p.load(kInput, real(p)); }},
      {"mixes lanes", [](Program& p) { p.load(kInput, p.constant(0, {int32, 2}), 4); }},
      {"differs from its array", [](Program& p) { p.store(kOutput, 0, 0); }},
      {"one integer", [](Program& p) { p.add({Code::atomic, {float32}, {0, real(p)}, kScratch}); }},
  };
  EXPECT_NO_THROW(verify(small_program().launch.kernel));
  for (const Mistake& mistake : mistakes) {
    Program p = small_program();
    mistake.make(p);
    EXPECT_THAT([&] { verify(p.launch.kernel); },
                ThrowsMessage<Error>(HasSubstr(mistake.complaint)));
  }
}

enum class Slip : uint8_t { none, wait_for_copy, barrier, wait_for_sums, early_reuse };

// Four warps copy a panel, multiply it by its transpose, and then use its memory for the sums.
Program group_program(Slip slip) {
  constexpr int kSize = 64 * ir::kPanelWidth;
  Program p(ir::kWarpGroup);
  const int input = p.input(float16, std::vector(kSize, ir::from_integer(1, float16)));
  const int output = p.output(float32, ir::kWarpGroup);
  const auto panel = static_cast<uint64_t>(p.shared(float16, kSize));
  const int staged = p.shared(float32, ir::kWarpGroup);
  p.launch.kernel.arrays[staged].takes_over = true;

  const Reg thread = p.thread();
  const Reg is_wanted = p.constant(1, {bool_});
  p.loop(thread, p.constant(kSize), p.constant(ir::kWarpGroup),
         [&](Reg at) { p.add({Code::async_copy, {}, {at, p.load(input, at), is_wanted}, panel}); });
  p.add({.code = Code::wait_copies, .immediate = slip == Slip::wait_for_copy ? 1U : 0U});
  if (slip != Slip::barrier) p.add({Code::barrier});
  const Reg factor = p.add({Code::panels, {uint64}, {p.constant(0), p.constant(kSize)}, panel});
  const Reg sums = p.variable(p.constant(0, {float32, 4}));
  p.add({.code = Code::group_mma, .operands = {sums, factor, factor}, .op = Op::add});
  p.add({.code = Code::wait_mma, .immediate = slip == Slip::wait_for_sums ? 1U : 0U});
  if (slip != Slip::early_reuse) p.add({Code::barrier});
  p.store(staged, thread, p.add({Code::extract, {float32}, {p.read(sums)}}));
  p.store(output, thread, p.load(staged, thread));
  return p;
}

TEST(Simulator, KnowsWhatIsStillUnderWay) {
  const Program right = group_program(Slip::none);
  EXPECT_EQ(run_simulated(right).at(1),
            bytes_of(float32, std::vector(ir::kWarpGroup, ir::from_integer(16, float32))));
  EXPECT_EQ(shared_bytes(right.launch.kernel), 8192);
  for (const auto& [slip, complaint] : {std::pair{Slip::wait_for_copy, "undefined"},
                                        {Slip::barrier, "another thread's write"},
                                        {Slip::wait_for_sums, "before their wait"},
                                        {Slip::early_reuse, "memory that is in use"}}) {
    EXPECT_THAT([&] { run_simulated(group_program(slip)); },
                ThrowsMessage<KernelFault>(HasSubstr(complaint)));
  }
}

enum class CopySlip : uint8_t { none, wait, turn, bytes, map };

// One thread has a panel copied from a matrix of 8 columns, and four warps multiply it.
Program copying_program(CopySlip slip) {
  constexpr int kSize = 64 * ir::kPanelWidth;
  Program p(ir::kWarpGroup);
  const int input = p.input(float16, std::vector(64 * 8, ir::from_integer(1, float16)));
  const int output = p.output(float32, ir::kWarpGroup);
  const auto panel = static_cast<uint64_t>(p.shared(float16, kSize));
  p.launch.kernel.tensor_maps = p.launch.kernel.signals = 1;
  p.launch.arguments.push_back(p.launch.arguments[input]);
  for (const uint64_t word : {0, 8, 64, 1, 1, 16, 16, 16, 64}) {
    p.launch.arguments.push_back({.value = word});
  }

  const Reg zero = p.constant(0);
  p.when(p.compute(Op::equal, {p.thread(), zero}), [&] {
    p.add({Code::expect_panels, {}, {zero}, slip == CopySlip::bytes ? kSize : uint64_t{2} * kSize});
    const Reg map = p.constant(slip == CopySlip::map ? 1 : 0);
    p.add({Code::copy_panel, {}, {zero, zero, map, zero, zero, zero, zero}, panel});
  });
  if (slip != CopySlip::wait) {
    p.add({Code::wait_panels, {}, {zero, p.constant(slip == CopySlip::turn ? 1 : 0)}});
  }
  const Reg factor = p.add({Code::panels, {uint64}, {zero, p.constant(kSize)}, panel});
  const Reg sums = p.variable(p.constant(0, {float32, 4}));
  p.add({.code = Code::group_mma, .operands = {sums, factor, factor}, .op = Op::add});
  p.add({.code = Code::wait_mma});
  p.store(output, p.thread(), p.add({Code::extract, {float32}, {p.read(sums)}}));
  return p;
}

TEST(Simulator, KnowsWhenAPanelHasArrived) {
  EXPECT_EQ(run_simulated(copying_program(CopySlip::none)).at(1),
            bytes_of(float32, std::vector(ir::kWarpGroup, ir::from_integer(8, float32))));
  for (const auto& [slip, complaint] : {std::pair{CopySlip::wait, "undefined"},
                                        {CopySlip::turn, "another turn"},
                                        {CopySlip::bytes, "other bytes"}}) {
    EXPECT_THAT([&] { run_simulated(copying_program(slip)); },
                ThrowsMessage<KernelFault>(HasSubstr(complaint)));
  }
  EXPECT_THAT([] { verify(copying_program(CopySlip::map).launch.kernel); },
              ThrowsMessage<Error>(HasSubstr("names no tensor map")));
}

TEST(KernelVerifier, OnlyHopperMultipliesInGroups) {
  for (const auto& [name, target] : ir::kNamedGpus) {
    const auto check = [&] { verify(group_program(Slip::none).launch.kernel, target); };
    if (target.sm == 90) {
      EXPECT_NO_THROW(check());
    } else {
      EXPECT_THROW(check(), Error) << name;
    }
  }
}

TEST(Simulator, CatchesEachPlantedFault) {
  const auto omitting = [](Omit omit) {
    return [omit](Program& p) { p = total_program(int32, {1, 2, 3}, kThreads, 3, omit); };
  };
  const std::vector<Mistake> mistakes{
      {"out of bounds", [](Program& p) { p.load(kInput, 0, 2); }},
      {"out of bounds", [](Program& p) { p.load(kInput, p.constant(-1)); }},
      {"out of bounds", [](Program& p) { p.store(kShared, p.constant(kThreads), real(p)); }},
      {"misaligned", [](Program& p) { p.load(kInput, p.constant(2), 4, true); }},
      {"undefined", [](Program& p) { p.load(kShared, 0); }},
      {"undefined", [](Program& p) { p.load(kScratch, 0); }},
      {"written twice", [](Program& p) { p.store(kOutput, 0, real(p)); }},
      {"written twice", [](Program& p) { p.launch.blocks = 2; }},
      {"element 64 of @1 is left unwritten", [](Program& p) { p.buffers[kOutput] += "four"; }},
      {"overlap", [](Program& p) { p.launch.arguments[kOutput].value = kInput; }},
      {"number of arguments", [](Program& p) { p.launch.arguments.pop_back(); }},
      {"number of blocks", [](Program& p) { p.launch.blocks = 0; }},
      {"another thread's write", [](Program& p) { p.store(kShared, p.constant(0), real(p)); }},
      {"another thread's write",
       [](Program& p) {
         p.store(kShared, 0, real(p));
         p.load(kShared, neighbour(p));
       }},
      {"another thread's read",
       [](Program& p) {
         p.store(kShared, 0, real(p));
         p.add({Code::barrier});
         p.store(kShared, 0, p.load(kShared, neighbour(p)));
       }},
      {"barrier is divergent",
       [](Program& p) { p.when(is_first(p), [&] { p.add({Code::barrier}); }); }},
      {"barrier is divergent",
       [](Program& p) {
         p.loop(0, p.constant(kThreads + 1), p.constant(kThreads),
                [&](Reg) { p.add({Code::barrier}); });
       }},
      {"shuffle is divergent",
       [](Program& p) { p.when(is_first(p), [&] { p.add({Code::shuffle, {}, {0, 0}}); }); }},
      {"matrix instruction is divergent",
       [](Program& p) { p.when(is_first(p), [&] { mma(p, float16, 8); }); }},
      {"misaligned",
       [](Program& p) {
         p.add({Code::load_matrices,
                {int8, 16},
                {p.constant(8)},
                static_cast<uint64_t>(p.shared(int8, 128))});
       }},
      {"no thread of its warp", [](Program& p) { p.add({Code::shuffle, {}, {0, 0}}); }},
      {"not positive", [](Program& p) { p.loop(0, p.constant(1), p.constant(0), [](Reg) {}); }},
      {"overflows",
       [](Program& p) { p.loop(0, p.constant(INT32_MAX), p.constant(1 << 30), [](Reg) {}); }},
      {"another thread's write", omitting(Omit::barrier)},
      {"did not fence", omitting(Omit::release)},
      {"a fence here", omitting(Omit::acquire)},
      {"counter is left non-zero", omitting(Omit::reset)},
  };
  EXPECT_NO_THROW(run_simulated(small_program()));
  for (const Mistake& mistake : mistakes) {
    Program p = small_program();
    mistake.make(p);
    EXPECT_THAT([&] { run_simulated(p); },
                ThrowsMessage<KernelFault>(HasSubstr(mistake.complaint)));
  }
}

}  // namespace
}  // namespace lazyfuse::testing
