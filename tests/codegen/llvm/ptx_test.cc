// What can be known about GPU code without a GPU.
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>

#include "codegen/compile.h"
#include "lazyfuse/error.h"
#include "tests/support/kernels.h"
#include "tests/support/targets.h"

namespace lazyfuse::testing {
namespace {

using ir::Op;
using ir::Reg;
using ::testing::HasSubstr;

std::string ptx(const Program& program, int sm = 90) {
  return codegen::compile(program.launch.kernel, {.sm = sm, .shared_bytes = 64 << 10});
}

int count(const std::string& text, const char* part) {
  return static_cast<int>(std::vector<std::string>(absl::StrSplit(text, part)).size()) - 1;
}

Program elementwise(const std::vector<Case>& cases, int lanes) {
  const std::vector<Bits> zeros(64);
  return elementwise_program(cases, lanes, zeros, zeros, zeros);
}

int full_lanes(DType dtype) { return 16 / static_cast<int>(element_size(dtype)); }

Program with_parameters(int words) {
  Program p;
  const int output = p.output(int64, 1);
  for (int word = 1; word < words - 1; ++word) p.parameter(int64, 0);
  p.store(output, p.constant(0), p.parameter(int64, 0));
  return p;
}

TEST(Ptx, ArithmeticIsNeitherFusedFlushedNorApproximated) {
  for (const DType dtype : {float16, float32, float64}) {
    Program p;
    const Reg x = p.load(p.input(dtype, {}), p.thread(), 2, true);
    const Reg sum = p.compute(Op::add, {p.compute(Op::mul, {x, x}), x});
    const Reg root = p.compute(Op::sqrt, {p.compute(Op::div, {sum, x})});
    p.store(p.output(dtype, 2), p.thread(), p.compute(Op::div, {p.constant(1, {dtype, 2}), root}));
    for (const int sm : {75, 80, 90}) {
      const std::string text = ptx(p, sm);
      // ptxas may fuse a product and a sum unless they name their rounding.
      for (const char* wanted : {"mul.rn.", "add.rn.", "div.rn.", "sqrt.rn."}) {
        EXPECT_THAT(text, HasSubstr(wanted));
      }
      for (const char* unwanted : {"fma", "ftz", "approx", "div.full"}) {
        EXPECT_EQ(count(text, unwanted), 0) << unwanted << " in " << text;
      }
    }
  }
}

TEST(Ptx, OpsUseTheInstructionsMadeForThem) {
  const std::vector<std::pair<Signature, const char*>> table{
      {{Op::add, float16, float16}, "add.rn.f16x2"},
      {{Op::mul, bfloat16, bfloat16}, "mul.rn.bf16x2"},
      {{Op::max, float16, float16}, "max.NaN.f16x2"},
      {{Op::min, bfloat16, bfloat16}, "min.NaN.bf16x2"},
      {{Op::max, float32, float32}, "max.NaN.f32"},
      {{Op::cast, float32, float16}, "cvt.rn.f16x2.f32"},
      {{Op::cast, float32, bfloat16}, "cvt.rn.bf16x2.f32"},
      {{Op::round, float32, float32}, "cvt.rni.f32.f32"},
      {{Op::mul_high, uint32, uint32}, "mul.hi.u32"},
      {{Op::mul_high, uint64, uint64}, "mul.hi.u64"},
  };
  for (const auto& [signature, instruction] : table) {
    EXPECT_THAT(ptx(elementwise({{signature}}, 4)), HasSubstr(instruction));
  }
}

TEST(Ptx, AFloatSaturatesToAnIntegerInOneInstruction) {
  for (const DType to : {int8, uint8, int16, uint16, int32, uint32}) {
    const std::string text = ptx(elementwise({{{Op::cast, float32, to}}}, 4));
    EXPECT_EQ(count(text, "cvt.rzi."), 4) << to;
    EXPECT_EQ(count(text, "selp"), 0) << to;
  }
}

TEST(Ptx, HoldsNoIntegerNegation) {
  for (const DType dtype : {int8, uint8, int16, int32, int64}) {
    const std::string text = ptx(elementwise({{{Op::neg, dtype, dtype}}}, 2));
    EXPECT_EQ(count(text, "neg.s"), 0) << text;
    EXPECT_EQ(count(text, "not.b"), 2) << text;
  }
}

TEST(Ptx, SplitsWordsByShifting) {
  for (const DType dtype : {int16, uint16, float16, bfloat16}) {
    for (const int sm : {75, 80, 90}) {
      const std::string text = ptx(elementwise(cases_for(dtype), 4), sm);
      EXPECT_THAT(text, Not(::testing::ContainsRegex("mov.b32[ \t]+[{]"))) << dtype;
      EXPECT_THAT(text, HasSubstr("shr.u32 shifted")) << dtype;
    }
  }
}

TEST(Ptx, LibdeviceIsInlinedAndOnlyWhereItIsNeeded) {
  const Program exp = elementwise({{{Op::exp, float32, float32}}}, 4);
  EXPECT_EQ(count(ptx(exp), "ex2.approx"), 4);
  EXPECT_EQ(count(ptx(exp), ".func"), 0);
  EXPECT_EQ(count(codegen::llvm_ir(exp.launch.kernel, kSimulatedGpu), "define "), 1);
  // LLVM's own remainder, x - trunc(x / y) * y, is wrong for large quotients. libdevice's loops.
  EXPECT_THAT(ptx(elementwise({{{Op::rem, float32, float32}}}, 1)), HasSubstr("bra"));
}

TEST(Ptx, AnAlignedAccessStaysOneInstructionBesideAnUnalignedTwin) {
  for (const DType dtype : kAllDTypes) {
    const int lanes = full_lanes(dtype);
    Program p;
    const int input = p.input(dtype, {});
    const int output = p.output(dtype, 0);
    const Reg index = p.thread();
    const Reg whole = p.parameter(bool_, 1);
    const Reg value = p.variable(p.constant(0, {dtype, lanes}));
    for (const bool aligned : {true, false}) {
      p.when(aligned ? whole : p.compute(Op::bit_not, {whole}),
             [&] { p.assign(value, p.load(input, index, lanes, aligned)); });
    }
    for (const bool aligned : {true, false}) {
      p.when(aligned ? whole : p.compute(Op::bit_not, {whole}),
             [&] { p.store(output, index, p.read(value), aligned); });
    }
    const std::string text = ptx(p);
    EXPECT_EQ(count(text, "ld.global.nc.v4.b32"), 1) << text;
    // Unaligned, small elements come out of the five words that hold them.
    EXPECT_EQ(count(text, "ld.global"), 1 + std::min(lanes, 5)) << text;
    EXPECT_EQ(count(text, "st.global.v4.b32") + count(text, "st.global.v2.b64"), 1) << text;
    EXPECT_EQ(count(text, "st.global"), 1 + lanes) << text;
    EXPECT_EQ(count(text, ".local"), 0) << text;
  }
}

TEST(Ptx, LoadsIssuedTogetherStayTogether) {
  Program p;
  const Reg index = p.thread();
  const Reg x = p.load(p.input(float32, {}), index, 4, true);
  const Reg y = p.load(p.input(float32, {}), index, 4, true);
  const int output = p.output(float32, 0);
  p.store(output, index, x, true);
  p.when(p.parameter(bool_, 1), [&] { p.store(output, p.constant(0), y, true); });
  const std::string text = ptx(p);
  EXPECT_EQ(count(text.substr(0, text.find("st.global")), "ld.global.nc"), 2) << text;
}

TEST(Ptx, BlocksTalkThroughFencesAndVolatileAccesses) {
  const std::string text = ptx(total_program(float64, {}, 96, 5));
  EXPECT_THAT(text, HasSubstr(".reqntid 96"));
  EXPECT_THAT(text, HasSubstr(".extern .shared .align 64"));
  EXPECT_EQ(count(text, "fence.acq_rel.gpu"), 2);
  EXPECT_EQ(count(text, "atom."), 1);
  EXPECT_EQ(count(text, "ld.volatile.global"), 1);
  EXPECT_EQ(count(text, "st.volatile.global"), 2);
  EXPECT_EQ(count(text, "bar.sync"), 1);
  EXPECT_EQ(count(text, "shfl.sync.idx.b32"), 10);
}

TEST(Ptx, TheVersionRisesOnlyForLargeParameterLists) {
  EXPECT_THAT(ptx(with_parameters(512)), HasSubstr(".version 8.0"));
  EXPECT_THAT(ptx(with_parameters(513)), HasSubstr(".version 8.1"));
  EXPECT_THAT([] { ptx(with_parameters(4096)); },
              ::testing::ThrowsMessage<Error>(HasSubstr("more parameters")));
}

class Assembler : public ::testing::TestWithParam<int> {};

TEST_P(Assembler, TakesEveryInstructionOnEveryDType) {
  if (!has_assembler()) GTEST_SKIP() << "ptxas is not installed";
  const int sm = GetParam();
  for (const DType dtype : kAllDTypes) {
    // Floats come in pairs at most, and each further lane repeats all of libdevice.
    for (const int lanes : {1, ir::is_float(dtype) ? 2 : 4}) {
      EXPECT_TRUE(assembles(ptx(elementwise(cases_for(dtype), lanes), sm), sm))
          << dtype << " x " << lanes;
    }
    if (dtype == bool_) continue;
    EXPECT_TRUE(assembles(ptx(total_program(dtype, {}, 64, 2), sm), sm)) << dtype;
  }
  EXPECT_TRUE(assembles(ptx(with_parameters(4095), sm), sm));
}

INSTANTIATE_TEST_SUITE_P(Ptx, Assembler, ::testing::Values(75, 80, 90),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace lazyfuse::testing
