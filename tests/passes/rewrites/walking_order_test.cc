// Reductions take their terms in the order of memory, however their dims are written.
#include <gmock/gmock.h>

#include "frontend/eval/capture.h"
#include "frontend/settings.h"
#include "passes/pipeline.h"
#include "tests/support/expect.h"
#include "tests/support/inputs.h"
#include "tests/support/simulator.h"
#include "tests/support/targets.h"

namespace lazyfuse::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

using Program = std::function<Tensors(int64_t batch)>;

constexpr int64_t kLargeBatch = 1024;

void expect_kernels(const Program& program, const char* wanted, const char* unwanted) {
  const frontend::FusionScope fused(true);
  for (const char* target : {"sm_90", "cpu"}) {
    const std::string plan = explain(program(kLargeBatch), {.target = target}).text();
    EXPECT_THAT(plan, HasSubstr(wanted));
    EXPECT_THAT(plan, Not(HasSubstr(unwanted)));
  }
  expect_fused_equals_unfused(program(2), kTinyGpu);
  const Tensors on_device = program(36);
  expect_like(on_device, on_device);
}

Tensor planes(int64_t batch) { return choices({batch, 20, 12, 16}, 9, float32); }

TEST(WalkingOrder, TheChannelsOfPixelsAreColumnsIfTheyLieInPlanes) {
  expect_kernels(
      [](int64_t batch) {
        const Tensor pixels = permute(planes(batch), {0, 2, 3, 1});
        return Tensors{sum(pixels - amax(pixels, -1, {.keepdim = true}), -1),
                       argmax(reshape(pixels, {-1, 20}), 1)};
      },
      "column over", "row over");
}

TEST(WalkingOrder, TheColumnsOfATransposeAreRows) {
  expect_kernels(
      [](int64_t batch) { return Tensors{sum(transpose(flatten(planes(batch), 2)) * 2, 1)}; },
      "row over", "column over");
}

TEST(WalkingOrder, NeighbouringWindowsAreReducedSideBySide) {
  for (const int dim : {1, 2}) {
    expect_kernels(
        [&](int64_t batch) {
          return Tensors{amax(unfold(choices({batch / 2, 80, 84}, 99, int32), dim, 36, 1), -1)};
        },
        "column over", "row over");
  }
}

TEST(WalkingOrder, AViewIsCopiedOnceIfItsTermsHaveAPlainTensorToo) {
  const Program program = [](int64_t batch) {
    const Tensor pixels = permute(planes(batch), {0, 2, 3, 1});
    const Tensor centred = pixels - amax(pixels, -1, {.keepdim = true});
    return Tensors{sum(centred * choices(pixels.shape(), 9, float32), -1)};
  };
  expect_kernels(program, "row over", "column over");
  EXPECT_EQ(gpu_launches(program(kLargeBatch)), 2);
}

TEST(WalkingOrder, AStencilOfImagesWithTheChannelsLastRunsBetweenCopies) {
  const Program program = [](int64_t batch) {
    const auto layer = [](const Tensors& x) {
      const Tensor filtered =
          conv2d(permute(x[0], {0, 3, 1, 2}), x[1], {.padding = 1, .groups = 16});
      return permute(filtered, {0, 2, 3, 1});
    };
    return with_vjp(layer, {planes(batch), choices({16, 1, 3, 3}, 4, float32)});
  };
  expect_kernels(program, "map_pad_unfold", "column_pad");
  const ir::Plan plan =
      passes::make_plan(frontend::capture(program(kLargeBatch)).graph, kSimulatedGpu);
  for (const ir::Group& group : plan.groups) {
    const auto is_given_image = [&](ir::Id id) {
      return plan.graph[id].shape == Shape{kLargeBatch, 20, 12, 16};
    };
    if (ir::kernel_name(plan, group) == "map") continue;
    EXPECT_FALSE(std::ranges::any_of(group.reads, is_given_image));
    EXPECT_FALSE(std::ranges::any_of(group.writes(), is_given_image));
  }
}

TEST(WalkingOrder, WindowsAreNeverCopied) {
  const Tensor x = stored(zeros({4096, 1024}));
  const Tensor terms = transpose(square(unfold(x, 1, 100, 1)), 0, 2);
  const ir::Plan plan = passes::make_plan(frontend::capture({sum(terms, 0)}).graph, kSimulatedGpu);
  for (const ir::Group& group : plan.groups)
    EXPECT_LE(ir::bytes_written(plan, group), 4 * x.numel());
}

TEST(WalkingOrder, ASmallReductionStaysInTheKernelOfItsMaps) {
  EXPECT_EQ(gpu_launches({softmax(permute(planes(2), {0, 2, 3, 1}))}), 1);
}

}  // namespace
}  // namespace lazyfuse::testing
