// Long runs must not grow.
#include "tests/support/soak.h"

#include <gtest/gtest.h>

#include <thread>

#include "tests/support/inputs.h"

namespace lazyfuse::testing {
namespace {

constexpr int64_t kMiB = 1 << 20;

// Its few plans are large, and the first tenth need not meet them all.
TEST(Soak, AChainOfAMillionOps) {
  Tensor x = zeros({4}, {.dtype = int32});
  int steps = 0;
  expect_bounded_memory(1'000'000, 32 * kMiB, [&](int /*step*/) {
    x += 1;
    ++steps;
  });
  EXPECT_EQ(x.to_vector<int>(), std::vector(4, steps));
}

TEST(Soak, TrainingSteps) {
  const Tensor x = normals({32, 8});
  const Tensor labels = argmax(x(Slice{}, Slice{0, 4}), 1);
  const auto loss_of = [&](const Tensor& w) { return cross_entropy(matmul(x, w), labels); };
  Tensor weights = zeros({8, 4});
  AdamW optimizer({.lr = 0.01});
  expect_bounded_memory(100'000, kMiB, [&](int /*step*/) {
    const auto [loss, gradient] = value_and_grad(loss_of)(weights);
    optimizer.step(weights, gradient);
  });
  EXPECT_LT(loss_of(weights).item<float>(), 0.05);
}

// The thread's list of the nodes that it may hold has grown, and must not fill with dead ones.
TEST(Soak, StepsAfterManyTensors) {
  Tensor x = zeros({4});
  {
    Tensors many(100'000);
    for (Tensor& one : many) one = x + 1;
  }
  expect_bounded_memory(400'000, kMiB / 4, [&](int /*step*/) {
    x += 1;
    eval(x);
  });
}

// Each has a plan of its own, so this fills the cache of plans.
TEST(Soak, DifferentShapes) {
  expect_bounded_memory(10'000, 32 * kMiB, [](int step) {
    const int64_t rows = 1 + step % 100;
    const int64_t columns = 1 + step / 100;
    const Tensor x = reshape(arange(rows * columns), {rows, columns});
    EXPECT_EQ(amax(amin(x, 1)).item<int64_t>(), (rows - 1) * columns);
  });
}

TEST(Soak, ShortLivedThreads) {
  const Tensor x = choices({1000}, 1000);
  const auto expected = sum(gather(x, 0, x)).item<int64_t>();
  expect_bounded_memory(10'000, kMiB, [&](int step) {
    std::thread([&] {
      const Tensor total = sum(gather(x, 0, x));
      if (step % 2 == 0) return eval(total);  // Its check of the indices stays unread.
      EXPECT_EQ(total.item<int64_t>(), expected);
    }).join();
  });
}

}  // namespace
}  // namespace lazyfuse::testing
