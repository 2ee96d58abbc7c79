// What keeps the cost of a plain program in proportion to its work.
#include <gmock/gmock.h>

#include <filesystem>

#include "frontend/eval/flush.h"
#include "tests/support/expect.h"

namespace lazyfuse::testing {
namespace {

TEST(History, IsEvaluatedOnceItSpansSeveralEvaluations) {
  Tensor total = noise({8});
  int turns = 0;
  do {
    total += 1;
    eval(noise({8}) * 2);
    ++turns;
  } while (is_pending(total));
  EXPECT_EQ(turns, frontend::kFlushAge + 1);
}

TEST(History, StaysLazyIfItsValueIsHuge) {
  const Tensor x = noise({1 << 17});
  Tensor gaps = unsqueeze(x, 1) - x;
  for (int turn = 0; turn < 20; ++turn) {
    gaps += 1;
    eval(x * 2);
  }
  EXPECT_NEAR(gaps(5, 5).item<float>(), 20, 1e-5);
}

// Small images lie side by side in one product, so their result is a transposed view of it.
TEST(History, LeavesNoProductUnderAHeldView) {
  for (const DType dtype : {float32, bfloat16}) {
    for (const int64_t side : {4, 24}) {
      const Tensor images = noise({3, 8, side, side}, dtype);
      const Tensor filters = noise({8, 8, 3, 3}, dtype);
      const auto convolved = [&] { return conv2d(images, filters, {.padding = 1}); };
      const Tensor held = convolved();
      eval(held - mean(held, {0, 2, 3}, {.keepdim = true}));
      for (const auto& kernel : explain({held}).kernels) {
        EXPECT_THAT(kernel.name, ::testing::Not(::testing::HasSubstr("matmul"))) << side;
      }
      expect_like({held}, {convolved()});
    }
  }
}

TEST(Step, LeavesNoSecondPassToWhatIsReadAfterIt) {
  const Tensor x = noise({64, 32});
  Tensor w = noise({32, 32});
  const auto loss = [&](const Tensor& v) {
    const Tensor hidden = tanh(matmul(tanh(matmul(x, v)), v));
    return std::tuple(mean(square(hidden)), mean(hidden, 0), "no tensor",
                      std::filesystem::path("a/b"));
  };
  const auto [results, gradient] = value_and_grad(loss)(w);
  const Tensor norm = sqrt(sum(square(gradient)));
  Sgd().step(w, gradient);
  EXPECT_FALSE(is_pending(std::get<1>(results)));
  EXPECT_EQ(Cost([&] { eval(norm); }).launches, 1);
}

TEST(NarrowScatter, TouchesOnlyItsRows) {
  for (const DType dtype : {float16, int8}) {
    const Tensor rows = vector_of({70000, 3, 70000, 0}, int64);
    const Tensor values = noise({4, 16}, dtype);
    Tensor base = noise({100000, 16}, dtype);
    const Values wanted =
        values_of(index_add(base.to(float32), 0, rows, values.to(float32)).to(dtype));
    const Cost cost([&] { eval(base = index_add(base, 0, rows, values)); });
    EXPECT_LT(cost.bytes, 1 << 16);
    EXPECT_TRUE(values_of(base) == wanted);
  }
}

TEST(NarrowScatter, HasTheGradientsOfAWideOne) {
  const Tensor rows = vector_of({9, 3, 9, 0, 9}, int64);
  const std::pair inputs(noise({1 << 14, 4}, float16), noise({5, 4}, float16));
  const Tensor weights = noise({1 << 14, 4}, float16, 1);
  const auto gradients_in = [&](DType dtype) {
    const auto f = [&](const std::pair<Tensor, Tensor>& x) {
      return index_add(x.first.to(dtype), 0, rows, x.second.to(dtype)).to(float16);
    };
    return bytes_of(
        leaves(tree_map([](const Tensor& x) { return x + 0; }, vjp(f, inputs, weights))));
  };
  EXPECT_TRUE(gradients_in(float16) == gradients_in(float32));
}

TEST(Assignments, InAChainHaveTheGradientOfTheLastThatWrote) {
  const auto slope_of = [](const std::vector<Slice>& slices, bool reads_between) {
    return values_of(grad([&](const Tensor& x) {
      Tensor out = x(0) * ones({6});
      Tensor extra = zeros({});
      for (size_t i = 0; i < slices.size(); ++i) {
        out = slice_assign(out, {slices[i]}, x(i + 1));
        if (reads_between && i == 0) extra = 100 * sum(out);
      }
      return sum(out * vector_of({1, 2, 4, 8, 16, 32})) + extra;
    })(zeros({4})));
  };
  EXPECT_EQ(slope_of({{0, 1}, {1, 3}, {4, 5}}, false), Values({40, 1, 6, 16}));
  EXPECT_EQ(slope_of({{0, 1}, {1, 3}, {4, 5}}, true), Values({540, 101, 6, 16}));
  EXPECT_EQ(slope_of({{0, 4}, {4, 5}, {2, 3}}, false), Values({32, 11, 16, 4}));
  EXPECT_EQ(slope_of({{1, 2}, {5, 0, -2}, {0, 0}}, false), Values({21, 0, 42, 0}));
}

}  // namespace
}  // namespace lazyfuse::testing
