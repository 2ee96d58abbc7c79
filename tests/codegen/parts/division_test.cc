// A GPU's short cuts in divisions and square roots, which must change no bit.
#include <bit>
#include <cmath>
#include <random>

#include "frontend/settings.h"
#include "tests/support/expect.h"

namespace lazyfuse::testing {
namespace {

// Floats of any sign with exponents in a range. Fractions near all ones or all zeros are the
// hardest to round.
Values draw_floats(int count, int lowest, int highest, std::mt19937& engine) {
  Values values;
  for (int i = 0; i < count; ++i) {
    const uint32_t exponent = 127 + lowest + engine() % (highest - lowest + 1);
    const uint32_t fraction = i % 3 == 0 ? engine() % 16 - 8 : engine();
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(engine() << 31) | exponent << 23 |
                                          (fraction & 0x7fffff)));
  }
  return values;
}

TEST(Division, ByOneNumberRoundsAsAnyOther) {
  std::mt19937 engine(1);
  Values dividends = draw_floats(512, -20, 20, engine);
  for (const auto& [lowest, highest] : {std::pair(-104, -97), {97, 104}, {-127, 127}}) {
    const Values more = draw_floats(128, lowest, highest, engine);
    dividends.insert(dividends.end(), more.begin(), more.end());
  }
  for (const double special : {0.0, -0.0, kInf, -kInf, kNan, 1e-45, 0x3p-149, 0x9p-149}) {
    dividends.insert(dividends.end(), {special, 1, 3, -7});
  }
  Values divisors = draw_floats(default_device().is_cuda() ? 20000 : 150, -26, 26, engine);
  divisors.insert(divisors.end(), {2, 0.5, 6, 3, 0x1p23, 0x1p24, 0x1p-24, 0x1p-149, 0x1p127, -2,
                                   0.0, -0.0, kInf, kNan});
  const Tensor quotients = vector_of(dividends) / unsqueeze(vector_of(divisors), 1);
  EXPECT_NE(explain({quotients}, {.target = "sm_90"}).ptx().find("fma.rn.f32"), std::string::npos);
  expect_correct({quotients});
}

TEST(Division, AndRootsOfMaskedValuesKeepEveryZero) {
  const frontend::FusionScope fused(true);
  const Values edges{0.0,     -0.0,     1,    -3,    0x1p-149, -0x1p-130,
                     0x1p127, -0x1p100, kInf, -kInf, kNan,     7};
  const Shape square{std::ssize(edges), std::ssize(edges)};
  const Tensor x = expand(vector_of(edges), square) * 1;
  const Tensor y = transpose(x) * 1;
  eval(x, y);
  const std::vector results{relu(x) / y, -relu(x) / y, sqrt(relu(x)), sqrt(-relu(x))};
  const std::string stand_in = "0f30800000";  // 2^-30
  EXPECT_NE(explain({results[0]}, {.target = "sm_90"}).ptx().find(stand_in), std::string::npos);
  expect_correct(results);
}

}  // namespace
}  // namespace lazyfuse::testing
