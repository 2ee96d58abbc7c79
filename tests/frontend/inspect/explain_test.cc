#include <gmock/gmock.h>

#include <sstream>

#include "frontend/settings.h"
#include "lazyfuse/lazyfuse.h"

namespace lazyfuse {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

struct Explain : ::testing::Test {
  Explain() {
    eval(x);
    std::tie(loss, gradient) = value_and_grad([](const Tensor& v) { return sum(exp(v * 2.5)); })(x);
  }

  const frontend::FusionScope fused{true};
  Tensor x = rand({10, 100});
  Tensor loss;
  Tensor gradient;
};

TEST_F(Explain, PredictsTheLaunchesAndDoesNoWork) {
  const Stats before = stats();
  const Report report = explain({loss});
  ASSERT_EQ(report.kernels.size(), 1);
  EXPECT_EQ(report.kernels[0].bytes_read, 4000);
  EXPECT_EQ(report.kernels[0].bytes_written, 4004);  // The gradient comes along.
  EXPECT_THAT(report.llvm_ir(), ContainsRegex("define .*@" + report.kernels[0].name));
  EXPECT_EQ(stats().kernels_compiled, before.kernels_compiled);
  EXPECT_EQ(stats().kernels_launched, before.kernels_launched);

  eval(loss);
  EXPECT_EQ(stats().kernels_launched, before.kernels_launched + 1);
  EXPECT_TRUE(explain({loss, gradient}).kernels.empty());
  EXPECT_TRUE(explain({}).kernels.empty());
}

TEST_F(Explain, PrintsItsTextAndOutlivesTheTensors) {
  const Report report = explain({loss, gradient});
  const int64_t in_use = stats().bytes_in_use;
  x = loss = gradient = {};
  EXPECT_LT(stats().bytes_in_use, in_use);
  std::ostringstream printed;
  printed << report;
  EXPECT_EQ(printed.str(), report.text());
  EXPECT_THAT(report.text(), AllOf(HasSubstr("kernel 1"), HasSubstr("= exp %")));
}

TEST_F(Explain, GivesPtxForANamedGpu) {
  for (const std::string target : {"sm_75", "sm_80", "sm_90"}) {
    const Report report = explain({loss}, {.target = target});
    EXPECT_THAT(report.ptx(), AllOf(HasSubstr(".target " + target),
                                    HasSubstr(".entry " + report.kernels[0].name)));
  }
}

TEST_F(Explain, DrawsKernelsMemoryAndBothDirections) {
  const std::string dot = explain({loss, gradient}).dot();
  EXPECT_THAT(dot, AllOf(HasSubstr("subgraph cluster_0"), Not(HasSubstr("cluster_1")),
                         HasSubstr(R"(input 0\nfloat32[10, 100])"), HasSubstr("output 1")));
  EXPECT_THAT(dot, HasSubstr(R"x("exp", fillcolor="#dbeafe")x"));
  EXPECT_THAT(dot, HasSubstr(R"x("mul(·, 2.5)", fillcolor="#ffedd5")x"));

  EXPECT_THAT(explain({x - sum(x.to(float64))}).dot(), HasSubstr("label=\" float64[10, 100]\""));
  EXPECT_THAT(explain({full({3}, 7)}).dot(), ContainsRegex("k0_[0-9]+ \\[label=\"[^\"]*7"));
}

TEST_F(Explain, RejectsWhatItCannotDo) {
  EXPECT_THAT([&] { explain({loss}, {.target = "sm_91"}); },
              ThrowsMessage<ArgumentError>(HasSubstr("\"sm_91\" is none of")));
  EXPECT_THAT([&] { explain({loss}, {.target = "cpu"}).ptx(); },
              ThrowsMessage<ArgumentError>(HasSubstr("for the CPU")));
  EXPECT_THAT([&] { explain({loss, Tensor()}); },
              ThrowsMessage<ArgumentError>(HasSubstr("tensor 1 is an empty handle")));
  EXPECT_THROW(Report().text(), ArgumentError);
}

}  // namespace
}  // namespace lazyfuse
