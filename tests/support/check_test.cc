// The checks of whole tensors, which most other tests rest on.
#include "tests/support/check.h"

#include <gmock/gmock.h>
#include <gtest/gtest-spi.h>

#include "lazyfuse/lazyfuse.h"

namespace lazyfuse::testing {
namespace {

// Library math, random bits, movement, a fold and reductions, with ops after each.
std::vector<Tensor> mixture(const Tensor& x) {
  const auto loss = [](const Tensor& input) {
    return mean(tanh(pad(input, {2, 1}, PadMode::reflect)) * 3);
  };
  const Tensor noisy = x + rand(x.shape());
  return {exp(noisy).to(float16), loss(x), grad(loss)(x), sqrt(sum(x * x, 1)), amax(noisy, 0)};
}

TEST(Check, PassesAMixtureOfEveryKindOfOp) {
  manual_seed(1);
  const Tensor x = randn({301, 333});
  eval(x);
  const std::vector<Tensor> tensors = mixture(x);
  expect_fused_equals_unfused(tensors);
  expect_correct(tensors);
}

// The sum is 0 give or take its rounding, so its ratio to itself could be anything.
TEST(Check, RefusesAResultThatItCannotBound) {
  const Tensor x = from_data(std::vector{0.1F, 0.2F, -0.1F, -0.2F}, {4});
  ::testing::TestPartResultArray failures;
  {
    const ::testing::ScopedFakeTestPartResultReporter reporter(&failures);
    expect_correct({sum(x) / sum(x)});
  }
  ASSERT_GT(failures.size(), 0);
  EXPECT_THAT(failures.GetTestPartResult(0).message(), ::testing::HasSubstr("proves nothing"));
}

}  // namespace
}  // namespace lazyfuse::testing
