// Plans and code for GPUs other than the one that lazyfuse is tuned on.
#include "tests/support/targets.h"

#include <gmock/gmock.h>

#include <regex>

#include "frontend/eval/capture.h"
#include "frontend/planning.h"
#include "tests/support/check.h"
#include "tests/support/inputs.h"
#include "tests/support/simulator.h"

namespace lazyfuse::testing {
namespace {

using ::testing::HasSubstr;

class EachGpu : public ::testing::TestWithParam<ir::NamedGpu> {
 protected:
  static std::string ptx(const Tensors& tensors) {
    return explain(tensors, {.target = std::string(GetParam().name)}).ptx();
  }

  const ir::Target target = GetParam().target;
};

INSTANTIATE_TEST_SUITE_P(Named, EachGpu, ::testing::ValuesIn(ir::kNamedGpus),
                         [](const auto& each) { return std::string(each.param.name); });

TEST_P(EachGpu, TakesTheGradientsOfNormsAndTheirWeights) {
  const std::vector<Expression> layers{
      [](const Tensors& x) { return layer_norm(x[0], {.weight = x[1]}); },
      [](const Tensors& x) { return rms_norm(x[0], {.weight = x[1]}); },
      [](const Tensors& x) { return log_softmax(x[0] + x[1]); }};
  for (const Expression& layer : layers) {
    const Tensors results = with_vjp(layer, {normals({512, 768}), normals({768})});
    EXPECT_THAT(ptx(results), HasSubstr("prefetch.global.L2"));
    expect_compiles(frontend::capture(results).graph, target, Assemble::yes);
  }
}

TEST_P(EachGpu, SumsAccuratelyAndInFloat64OnlyIfThatIsFast) {
  const Tensor x = normals({100000}) + 0.3;
  eval(x);
  EXPECT_EQ(ptx({sum(x)}).find(".f64") == std::string::npos, target.float64_slowdown > 2);

  // Each of the ones is too small to change a float32 that holds the first term.
  constexpr int64_t kCount = 1 << 16;
  const Tensor position = arange(kCount);
  const Tensor terms = where(position == 0, 0x1p30, where(position % 64 == 0, 1.0, 0.0));
  const Tensors sums{sum(terms), sum(where(position == 9, INFINITY, terms))};
  const frontend::Capture capture = frontend::capture(sums);
  const std::vector<std::string> bytes =
      simulate(capture.graph, {{}, capture.scalars}, true, target);
  const auto number = [&](int output) {
    return *reinterpret_cast<const float*>(bytes[output].data());
  };
  EXPECT_EQ(number(0), static_cast<float>(0x1p30 + (kCount >> 6) - 1));
  EXPECT_EQ(number(1), INFINITY);
}

TEST_P(EachGpu, AsksForNoMoreBlocksThanAMultiprocessorHolds) {
  const std::string text = ptx({sum(normals({100000}))});
  std::smatch found;
  ASSERT_TRUE(std::regex_search(text, found, std::regex(R"(minnctapersm (\d+))")));
  EXPECT_EQ(std::stoi(found[1]), std::min(5, target.resident_threads / 256));
}

TEST_P(EachGpu, SplitsAReductionIntoWholeWavesOfItsMultiprocessors) {
  const Tensor sums = sum(rand({1 << 20, 64}), 0);
  const auto [plan, lowered] =
      frontend::plan_and_lower(frontend::capture({sums}).graph, target, true);
  EXPECT_EQ(lowered.launches.front().blocks, target.multiprocessors * target.resident_blocks(256));
}

TEST(TheOldestDriver, GetsTheSameResultFromSmallerKernels) {
  ir::Target target = kSimulatedGpu;
  target.parameter_bytes = ir::kFewParameterBytes;
  const Tensor x = choices({40}, 2, int64);
  Tensor y = x;
  for (int step = 0; step < 1200; ++step) y = y * x + step;
  EXPECT_THAT(explain({y}, {.target = "sm_90"}).ptx(), HasSubstr(".version 8.1"));
  expect_fused_equals_unfused({y}, target);
}

}  // namespace
}  // namespace lazyfuse::testing
