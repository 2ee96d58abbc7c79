// The float32 functions that the CPU computes in line, over the whole range of floats.
#include <gtest/gtest.h>

#include <cmath>

#include "tests/support/expect.h"

namespace lazyfuse::testing {
namespace {

// A prime step through the bits meets every exponent, and mantissas of all kinds.
void expect_within(double ulps, Tensor (*function)(In), double (*exact)(double)) {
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

TEST(LibraryMath, Log) { expect_within(1, log, std::log); }
TEST(LibraryMath, Erf) { expect_within(1.5, erf, std::erf); }
TEST(LibraryMath, Tanh) { expect_within(1.5, tanh, std::tanh); }

}  // namespace
}  // namespace lazyfuse::testing
