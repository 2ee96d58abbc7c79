// Long chains of views, whose indices would overflow if each step multiplied their scales.
#include <gtest/gtest.h>

#include <array>
#include <numeric>
#include <random>

#include "ir/shape.h"
#include "tests/support/inputs.h"

namespace lazyfuse::testing {
namespace {

void expect_as_if_stored_after_each(const Shape& shape, int steps, Tensor (*step)(const Tensor&)) {
  const Tensor first = reshape(arange(ir::numel(shape), {.dtype = int32}), shape);
  eval(first);
  Tensor chained = first;
  Tensor stored = first;
  for (int i = 0; i < steps; ++i) {
    chained = step(chained);
    stored = step(stored);
    eval(stored);
  }
  EXPECT_TRUE(equal(chained, stored)) << steps << " steps on " << shape;
  EXPECT_TRUE(equal(sum(chained, -1), sum(stored, -1))) << steps << " steps on " << shape;
}

Tensor transposed_in_place(const Tensor& x) { return reshape(transpose(x), x.shape()); }

Tensor channel_shuffle(const Tensor& x) {
  return reshape(transpose(reshape(x, {8, 2, 58, 28, 28}), 1, 2), x.shape());
}

TEST(ViewChains, GiveWhatAnEvaluationAfterEachStepDoes) {
  expect_as_if_stored_after_each({512, 1024}, 9, transposed_in_place);
  expect_as_if_stored_after_each({6, 10}, 20, transposed_in_place);
  expect_as_if_stored_after_each({6, 10}, 200, transposed_in_place);
  expect_as_if_stored_after_each({8, 116, 28, 28}, 16, channel_shuffle);
}

TEST(ViewChains, AreStoredBeforeTheyMakeAKernelTooLong) {
  Tensor x = normals({6, 10});
  for (int i = 0; i < 200; ++i) x = transposed_in_place(x);
  const size_t kernels = explain({x}).kernels.size();
  EXPECT_GT(kernels, 1);
  EXPECT_LT(kernels, 10);
}

// A matrix that is never stored, and for each of its positions the one in `arange` that it shows.
struct Followed {
  Tensor tensor;
  std::function<int64_t(int64_t)> source;

  // `from` gives the old position of the element at a row and a column.
  void become(const Tensor& next, const std::function<int64_t(int64_t, int64_t)>& from) {
    tensor = next;
    source = [from, earlier = source, width = next.shape()[1]](int64_t at) {
      return earlier(from(at / width, at % width));
    };
  }
};

void take_random_view(Followed& x, std::mt19937_64& engine) {
  const int64_t height = x.tensor.shape()[0];
  const int64_t width = x.tensor.shape()[1];
  const auto shift = static_cast<int64_t>(engine() % width);
  switch (engine() % 8) {
    case 0:
      return x.become(flip(x.tensor, 0),
                      [=](int64_t r, int64_t c) { return (height - 1 - r) * width + c; });
    case 1:
      return x.become(roll(x.tensor, shift, 1), [=](int64_t r, int64_t c) {
        return r * width + (c + width - shift) % width;
      });
    case 2:
    case 3:
    case 4:
      return x.become(transpose(x.tensor), [=](int64_t r, int64_t c) { return c * width + r; });
    default:
      const int64_t other = std::gcd(height * width, int64_t{15} << (engine() % 24));
      x.become(reshape(x.tensor, {-1, other}), [=](int64_t r, int64_t c) { return r * other + c; });
  }
}

// From sizes whose sums of indices only just fit 32 bits, to the largest.
TEST(ViewChains, OfAnySizeFollowAPlainModel) {
  constexpr int64_t kSamples = 240;
  for (uint64_t seed = 0; seed < 24; ++seed) {
    std::mt19937_64 engine(seed);
    const int64_t count = int64_t{15} << std::array{20, 25, 30, 44}[seed % 4];
    Followed x{reshape(arange(count), {-1, 960}), [](int64_t at) { return at; }};
    for (uint64_t steps = 5 + engine() % 36; steps > 0; --steps) take_random_view(x, engine);

    const int64_t step = count / kSamples - 1;
    std::vector<int64_t> expected(kSamples);
    for (int64_t i = 0; i < kSamples; ++i) expected[i] = x.source(7 + i * step);
    const Tensor sample = flatten(x.tensor)(Slice{7, 7 + kSamples * step, step});
    EXPECT_EQ(sample.to_vector<int64_t>(), expected) << "seed " << seed;
  }
}

}  // namespace
}  // namespace lazyfuse::testing
