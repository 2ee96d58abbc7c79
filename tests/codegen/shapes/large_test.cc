// Sizes at which the oracle would be too slow, with answers that are known in closed form.
#include <gtest/gtest.h>

#include <cmath>

#include "tests/support/inputs.h"
#include "tests/support/soak.h"

namespace lazyfuse::testing {
namespace {

// The CPU gets smaller sizes only to keep the tests quick.
bool is_full_size() { return default_device().is_cuda() || is_long_run(); }
int64_t sized(int64_t full, int64_t quick) { return is_full_size() ? full : quick; }

TEST(Large, AFloatSumOfTwoToThe28ValuesIsTheNearestFloat) {
  constexpr int64_t kCount = int64_t{1} << 28;
  const Tensor positions = arange(kCount, {.dtype = int32});
  const Tensor varied = (positions * 40503 & 0xffff).to(float32) * 0.1;
  double exact = 0;  // An odd multiplier visits each of the 2^16 values equally often.
  for (int value = 0; value < 65536; ++value) exact += static_cast<float>(value) * 0.1F;
  exact *= kCount >> 16;
  EXPECT_EQ(sum(varied).item<float>(), static_cast<float>(exact));

  const double tenths = 0.1F * static_cast<double>(kCount);
  EXPECT_EQ(sum(full({kCount}, 0.1)).item<double>(), tenths);
}

TEST(Large, EveryAspectRatioSumsExactlyAndRepeats) {
  const int64_t elements = sized(int64_t{1} << 28, 1 << 22);
  for (const int64_t length :
       {int64_t{1}, int64_t{4}, int64_t{128}, int64_t{1} << 17, elements / 2, elements}) {
    SCOPED_TRACE(::testing::Message() << "rows of " << length);
    const int64_t rows = elements / length;
    const Tensor x = reshape(arange(elements, {.dtype = int32}), {rows, length});
    const Tensor values = randn({rows, length});
    eval(x, values);

    const Tensor row_sums = arange(rows) * (length * length) + length * (length - 1) / 2;
    const Tensor column_sums = arange(length) * rows + length * (rows * (rows - 1) / 2);
    EXPECT_TRUE(equal(sum(x, 1), row_sums));
    EXPECT_TRUE(equal(sum(x, 0), column_sums));
    EXPECT_TRUE(equal(argmax(x, 1), full({rows}, length - 1)));

    for (const int dim : {0, 1}) {
      const Tensor first = softmax(values, dim);
      eval(first);
      EXPECT_TRUE(equal(first, softmax(values, dim)));
      const Tensor totals = sum(first, dim, {.dtype = float64});
      EXPECT_LT(amax(abs(totals - 1)).item<double>(), 1e-5);
    }
  }
}

TEST(Large, IndicesPastThirtyTwoBits) {
  const int64_t length = sized(int64_t{1} << 31, 1 << 28) + 5;
  const Tensor x = expand(tensor({{1}, {2}, {4}}, {.dtype = uint8}), {3, length});
  const Tensor padded = pad(x, {1, 2}, PadMode::constant, 3);
  EXPECT_EQ(sum(padded).item<int64_t>(), 7 * length + 27);
  EXPECT_EQ(sum(padded, 1).to_vector<int64_t>(),
            (std::vector{length + 9, 2 * length + 9, 4 * length + 9}));
}

TEST(Large, BuffersPastThirtyTwoBits) {
  if (!is_full_size()) GTEST_SKIP() << "it takes 9 GB; set LAZYFUSE_TEST_LONG=1";
  constexpr int64_t kPeriods = (int64_t{1} << 32) / 251 + 2;
  constexpr int64_t kCount = 251 * kPeriods;
  const Tensor x = (arange(kCount) % 251).to(uint8);
  eval(x);
  EXPECT_EQ(sum(x).item<int64_t>(), kPeriods * 251 * 125);
  EXPECT_TRUE(equal(sum(reshape(x, {kPeriods, 251}), 0).to(int64), arange(251) * kPeriods));
  EXPECT_TRUE(all(sum(reshape(x, {kPeriods, 251}), 1) == 251 * 125).item<bool>());

  const Tensor padded = pad(x + 1, {1, 2}, PadMode::constant, 255);
  eval(padded);
  EXPECT_EQ(padded(Slice{-4}).to_vector<int>(), (std::vector{250, 251, 255, 255}));
  EXPECT_EQ(sum(padded).item<int64_t>(), kPeriods * 251 * 126 + 3 * 255);
  EXPECT_EQ(argmax(padded(Slice{1})).item<int64_t>(), kCount);
}

}  // namespace
}  // namespace lazyfuse::testing
