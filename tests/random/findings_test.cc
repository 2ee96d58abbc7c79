// What random programs have found, written out, since a seed means another program once the list of
// ops changes.
#include <gtest/gtest.h>

#include "tests/support/check.h"
#include "tests/support/inputs.h"

namespace lazyfuse::testing {
namespace {

TEST(Findings, TheProbesOfALargeStackFrameSpareEveryRegister) {
  const Tensor drawn = bernoulli(choices({6, 5}, 2, int32));
  const Tensor x = softshrink(drawn - full_like(drawn, 2));
  expect_correct({relu6(x), argmin(x, 1)});
}

// Only a real GPU got this wrong.
TEST(Findings, ANegationSurvivesInFrontOfTwoMaxima) {
  for (const DType dtype : {int16, int32}) {
    const Tensor x = -index_select(choices({384, 4}, 100, dtype), 1, choices({9}, 4, int32));
    const auto [values, indices] = cummax(x, 1);
    expect_correct({indices});
    expect_correct({values});
  }
}

}  // namespace
}  // namespace lazyfuse::testing
