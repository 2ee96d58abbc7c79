// The float32 functions that the CPU computes in line, over the whole range of floats.
#include <gtest/gtest.h>

#include <cmath>
#include <functional>

#include "tests/support/expect.h"

namespace lazyfuse::testing {
namespace {

// A prime step through the bits meets every exponent, and mantissas of all kinds.
void expect_within(double ulps, const std::function<Tensor(const Tensor&)>& function,
                   const std::function<double(double)>& exact) {
  const DeviceScope cpu(Device::cpu());
  constexpr int64_t kStep = 1021;
  const Tensor x = bitcast((arange((int64_t{1} << 32) / kStep) * kStep).to(uint32), float32);
  const std::vector<float> arguments = x.to_vector<float>();
  const std::vector<float> results = function(x).to_vector<float>();
  for (size_t i = 0; i < arguments.size(); ++i) {
    const double wanted = exact(arguments[i]);
    if (std::isnan(wanted) && std::isnan(results[i])) continue;
    ASSERT_EQ(std::signbit(results[i]), std::signbit(wanted)) << arguments[i];
    if (results[i] == static_cast<float>(wanted)) continue;
    const double ulp = std::ldexp(1, std::max(std::ilogb(wanted), -126) - 23);
    ASSERT_LE(std::abs(results[i] - wanted), ulps * ulp) << std::hexfloat << arguments[i];
  }
}

TEST(LibraryMath, Log) {
  expect_within(1, [](const Tensor& x) { return log(x); }, [](double x) { return std::log(x); });
}
TEST(LibraryMath, Erf) {
  expect_within(1.5, [](const Tensor& x) { return erf(x); }, [](double x) { return std::erf(x); });
}
TEST(LibraryMath, Tanh) {
  expect_within(
      1.5, [](const Tensor& x) { return tanh(x); }, [](double x) { return std::tanh(x); });
}
TEST(LibraryMath, Exp2) {
  expect_within(1, [](const Tensor& x) { return exp2(x); }, [](double x) { return std::exp2(x); });
}

TEST(LibraryMath, PowersOfEveryBase) {
  for (const double y : {0.375, 2.0, -3.0, 10001.0}) {
    expect_within(
        0.51, [&](const Tensor& x) { return pow(x, y); }, [&](double x) { return std::pow(x, y); });
  }
}

TEST(LibraryMath, PowersToEveryExponent) {
  for (const double x : {0x1.0002p0, -1.375, -1.0, -0.0, -double{INFINITY}}) {
    expect_within(
        0.51, [&](const Tensor& y) { return pow(x, y); }, [&](double y) { return std::pow(x, y); });
  }
}

TEST(LibraryMath, PowersThatFitAreExact) {
  const DeviceScope cpu(Device::cpu());
  const Tensor x = arange(-255, 256).to(float32);
  EXPECT_TRUE(equal(pow(x, 3), x * x * x));
  EXPECT_TRUE(equal(pow(x * x, 0.5), abs(x)));
}

}  // namespace
}  // namespace lazyfuse::testing
