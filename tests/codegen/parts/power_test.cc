// Small whole powers are products, whichever way their exponent arrives.
#include "tests/support/expect.h"
#include "tests/support/inputs.h"

namespace lazyfuse::testing {
namespace {

const Values kBases{0.0, -0.0, 1, -1, 1.1, -2.7, 3e-20, -7e12, 1e30, 1e-45, kInf, -kInf, kNan};

TEST(Power, OfOneTwoOrThreeRoundsOnce) {
  for (const DType dtype : {float32, float64}) {
    const Tensor x = cat({vector_of(kBases, dtype), normals({500}, dtype)});
    expect_like({pow(x, 1), pow(x, 2)}, {x, x * x});
    expect_correct({pow(x, 1), pow(x, 2), pow(x, 3)});
  }
}

TEST(Power, IsTheSameByANumberAndByATensorOfIt) {
  const Tensor x = abs(normals({500}));
  for (const double exponent : {1.0, 2.0, 3.0, 2.5, 4.0}) {
    const Tensor each = full_like(x, exponent);
    eval(each);
    const std::vector<std::string> bytes = bytes_of({pow(x, exponent), pow(x, each)});
    EXPECT_TRUE(bytes[0] == bytes[1]) << exponent;
  }
}

}  // namespace
}  // namespace lazyfuse::testing
