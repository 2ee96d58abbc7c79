// Maps that run tile by tile in one kernel: the results, and where the planner chooses that.
#include <gmock/gmock.h>

#include <algorithm>

#include "frontend/settings.h"
#include "tests/support/expect.h"
#include "tests/support/inputs.h"
#include "tests/support/simulator.h"
#include "tests/support/targets.h"

namespace lazyfuse::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

using Program = std::function<Tensors(int64_t height, int64_t width)>;

// Rows that are too short for a plain interior and rows that have one, in tiles that leave a
// ragged rest. A real GPU also runs it at a size that it stages, against itself without fusion.
void expect_staged(const Program& program) {
  for (const auto& [height, width] : {std::pair(133, 70), std::pair(21, 610)}) {
    const Tensors results = program(height, width);
    EXPECT_GT(count_kernels(ir::KernelShape::stencil, results, kTinyGpu), 0)
        << height << " by " << width;
    expect_fused_equals_unfused(results, kTinyGpu);
    if (default_device().is_cuda()) expect_correct(results);
  }
  if (!default_device().is_cuda()) return;
  const auto bytes_with_fusion = [&](bool fuse) {
    const frontend::FusionScope scope(fuse);
    manual_seed(1);
    Tensors results = program(2051, 2310);
    std::erase_if(results, [](const Tensor& x) { return x.numel() == 1; });
    return bytes_of(results);
  };
  EXPECT_TRUE(bytes_with_fusion(true) == bytes_with_fusion(false));
}

Tensor smoothed(const Tensor& x, int dim, int taps) {
  const int64_t length = x.shape()[dim] + 1 - taps;
  Tensor total = narrow(x, dim, 0, length);
  for (int tap = 1; tap < taps; ++tap) total += narrow(x, dim, tap, length) * (0.5 + tap);
  return total;
}

Tensor blurred(const Tensor& x, int taps = 9) { return smoothed(smoothed(x, -1, taps), -2, taps); }

TEST(Stencil, BlursRowsAndThenColumns) {
  for (const DType dtype : {float32, float64}) {
    expect_staged([&](int64_t height, int64_t width) {
      return Tensors{blurred(noise({height, width}, dtype))};
    });
  }
}

TEST(Stencil, TakesEveryBorder) {
  for (const PadMode mode :
       {PadMode::constant, PadMode::replicate, PadMode::reflect, PadMode::circular}) {
    expect_staged([&](int64_t height, int64_t width) {
      const Tensor first = smoothed(pad(noise({height, width}), {4, 4}, mode), 1, 9);
      return Tensors{smoothed(pad(first, {0, 0, 5, 3}, mode), 0, 9)};
    });
  }
}

TEST(Stencil, ReachesAroundAPeriodicDomain) {
  expect_staged([](int64_t height, int64_t width) {
    Tensor u = noise({height, width});
    for (const int dim : {1, 0}) {
      const Tensor before = u;
      for (const int shift : {-4, -3, -2, -1, 1, 2, 3, 4}) u += roll(before, shift, dim) * shift;
    }
    return Tensors{u};
  });
}

TEST(Stencil, StoresAndSumsEachElementOfAnEarlierStageOnce) {
  expect_staged([](int64_t height, int64_t width) {
    const Tensor first = smoothed(noise({height, width}), 1, 9);
    return Tensors{first, sum(first > 0), smoothed(first, 0, 9)};
  });
}

TEST(Stencil, TakesALossAndItsGradient) {
  expect_staged([](int64_t height, int64_t width) {
    const auto loss = [](const Tensors& x) { return sum(square(blurred(x[0]))); };
    return with_grad(loss, {noise({height, width})});
  });
}

TEST(Stencil, LeavesANumberThatReadsAStageToALaterKernel) {
  const Tensor first = smoothed(noise({133, 70}), 1, 9);
  const Tensor second = smoothed(first, 0, 9);
  expect_fused_equals_unfused({second, second(3, 3) + first(100, 50), second - amax(first)},
                              kTinyGpu);
}

TEST(Stencil, IsChosenWhereItSavesTime) {
  const frontend::FusionScope fused(true);
  const auto plan_of = [](const Tensor& x, const char* target) {
    return explain({x}, {.target = target}).text();
  };
  const Tensor large = noise({2100, 2100});
  EXPECT_THAT(plan_of(blurred(large), "sm_90"), ::testing::StartsWith("1 kernel"));
  EXPECT_THAT(plan_of(blurred(large), "sm_90"), HasSubstr("in tiles of"));
  EXPECT_THAT(plan_of(blurred(large), "cpu"), Not(HasSubstr("stencil")));
  EXPECT_THAT(plan_of(blurred(noise({500, 500})), "sm_90"), Not(HasSubstr("stencil")));

  const Tensor first = smoothed(large, 1, 21);
  Tensor far = first(Slice{0, 1500});
  for (int tap = 1; tap < 7; ++tap) far += first(Slice{100 * tap, 100 * tap + 1500});
  EXPECT_THAT(plan_of(far, "sm_90"), Not(HasSubstr("stencil")));
}

TEST(Stencil, KeepsToRowsThatWereFlattened) {
  const Tensors small{flatten(blurred(noise({133, 70}))) * 2};
  EXPECT_GT(count_kernels(ir::KernelShape::stencil, small, kTinyGpu), 0);
  expect_fused_equals_unfused(small, kTinyGpu);
}

}  // namespace
}  // namespace lazyfuse::testing
