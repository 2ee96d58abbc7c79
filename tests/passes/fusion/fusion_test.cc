// What merges, for expressions that the library knows nothing of.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "frontend/eval/capture.h"
#include "passes/pipeline.h"
#include "passes/rewrite.h"
#include "tests/support/check.h"
#include "tests/support/inputs.h"
#include "tests/support/simulator.h"

namespace lazyfuse::testing {
namespace {

using ::testing::HasSubstr;

constexpr ReduceOptions kKeep{.keepdim = true};

TEST(Fusion, NormalisationsWrittenByHandFuseLikeOurs) {
  const std::vector<std::pair<const char*, Tensor (*)(const Tensor&)>> norms{
      {"l2", [](const Tensor& x) { return x / clamp_min(sqrt(sum(x * x, -1, kKeep)), 1e-6); }},
      {"min-max",
       [](const Tensor& x) {
         const Tensor low = amin(x, -1, kKeep);
         return (x - low) / (amax(x, -1, kKeep) - low + 1e-6);
       }},
      {"mean absolute deviation",
       [](const Tensor& x) {
         const Tensor centred = x - mean(x, -1, kKeep);
         return centred / (mean(abs(centred), -1, kKeep) + 1e-6);
       }},
      {"softmax plus one",
       [](const Tensor& x) {
         const Tensor top = clamp_min(amax(x, -1, kKeep), 0);
         const Tensor e = exp(x - top);
         return e / (exp(-top) + sum(e, -1, kKeep));
       }},
      {"standardised cubes",
       [](const Tensor& x) {
         const Tensor z = (x - mean(x, -1, kKeep)) / stddev(x, -1, {.keepdim = true});
         return z - mean(z * z * z, -1, kKeep) * 0.1;
       }},
  };
  for (const auto& [name, norm] : norms) {
    SCOPED_TRACE(name);
    const Tensor x = normals({300, 48});
    EXPECT_EQ(gpu_launches({norm(x)}), 1);
    EXPECT_EQ(gpu_launches(with_vjp([&](const Tensors& a) { return norm(a[0]); }, {x})), 1);
    const Tensors all = with_vjp([&](const Tensors& a) { return norm(a[0]) * a[1] + a[2]; },
                                 {x, normals({48}), normals({48})});
    EXPECT_EQ(gpu_launches(all), 2) << explain(all, {.target = "sm_90"});
    expect_correct(all);
  }
}

TEST(Fusion, AGroupNormThroughReshapesIsOneLaunch) {
  const auto group_norm = [](const Tensors& a) {
    return reshape(layer_norm(reshape(a[0], {2, 3, -1})), a[0].shape());
  };
  const Tensors all = with_vjp(group_norm, {normals({2, 6, 5, 4})});
  EXPECT_EQ(gpu_launches(all), 1);
  expect_correct(all);
}

TEST(Fusion, PairwiseDistancesNeverStoreTheSquare) {
  const Tensor x = normals({100000});
  for (const char* target : {"cpu", "sm_90"}) {
    const Report report = explain({sum(abs(x(Slice{}, newaxis) - x), 1)}, {.target = target});
    ASSERT_EQ(report.kernels.size(), 1);
    EXPECT_EQ(report.kernels[0].bytes_read, 400000);
    EXPECT_EQ(report.kernels[0].bytes_written, 400000);
  }
}

TEST(Fusion, AChainOfStencilsDoesNotGrowExponentially) {
  Tensor x = choices({12, 40}, 5, int32);
  for (int step = 0; step < 12; ++step) {
    const Tensor p = pad(x, {1, 1, 1, 1}, PadMode::reflect);
    x = p(Slice{0, -2}, Slice{1, -1}) + p(Slice{2}, Slice{1, -1}) - p(Slice{1, -1}, Slice{2});
  }
  EXPECT_LT(gpu_launches({x}), 12);
  EXPECT_THAT(explain({x}).text(), HasSubstr("read at another index"));
  expect_correct({x});
}

TEST(Fusion, ALongChainIsCutOnlyWhereAKernelWouldBeTooLarge) {
  Tensor x = normals({50});
  for (int step = 0; step < 300; ++step) x = abs(x) - 1;
  EXPECT_EQ(gpu_launches({x}), 1);
  expect_correct({x});

  for (int step = 0; step < 400; ++step) x = sin(x);
  EXPECT_THAT(explain({x}).text(), HasSubstr("too large"));
}

TEST(Fusion, AStencilThatAssignsItsInteriorReadsOnlyTheStepBefore) {
  Tensor x = normals({30, 20});
  for (int step = 0; step < 24; ++step) {
    x = slice_assign(x, {Slice{1, -1}}, (x(Slice{2}) + x(Slice{0, -2})) / 2);
  }
  const Report report = explain({x});
  EXPECT_LE(report.kernels.size(), 12);
  for (const KernelReport& kernel : report.kernels) {
    EXPECT_LE(kernel.bytes_read, x.numel() * element_size(float32)) << kernel.name;
  }
  expect_correct({x});
}

TEST(Fusion, AWideFilterIsStoredBeforeTheNextHoweverTheyAreSpelled) {
  const auto filter = [](const Tensor& x, int dim, int taps, bool rolls) {
    const Tensor padded = pad(x, {taps, taps, taps, taps});
    Tensor total = x;
    for (int tap = 1; tap < taps; ++tap) {
      const Slice same{taps, taps + 40};
      const Slice moved{taps + tap, taps + tap + 40};
      const Tensor shifted = dim == 0 ? padded(moved, same) : padded(same, moved);
      total += (rolls ? roll(x, tap, dim) : shifted) * tap;
    }
    return total;
  };
  const Tensor x = normals({40, 40});
  for (const bool rolls : {false, true}) {
    for (const auto& [taps, launches] : {std::pair(2, 1), std::pair(7, 2)}) {
      const Tensor y = filter(filter(x, 1, taps, rolls), 0, taps, rolls);
      EXPECT_EQ(gpu_launches({y}), launches) << taps << " taps";
      expect_correct({y});
    }
  }
}

TEST(Fusion, ALargeStackIsCutIntoKernelsOfFewParts) {
  Tensors parts;
  for (int i = 0; i < 256; ++i) parts.push_back(tensor({i, -i}));
  const Tensor all = stack(parts);
  const ir::Plan plan = passes::make_plan(frontend::capture({all}).graph, kSimulatedGpu, true);
  EXPECT_GE(plan.groups.size(), 4);
  EXPECT_LE(gpu_launches({all}), 6);
  expect_correct({all});
}

TEST(Fusion, TheGradientOfManySlicesJoinsThem) {
  const Tensor x = choices({40, 12}, 9).to(float32);
  const auto rows = [](const Tensor& whole) {
    Tensor total = zeros({12});
    for (int row = 0; row < 40; ++row) total += whole(row) * row;
    return sum(total);
  };
  const Tensor by_rows = grad(rows)(x);
  EXPECT_THAT(explain({by_rows}).text(), ::testing::Not(HasSubstr("pad")));
  EXPECT_TRUE(equal(by_rows, zeros_like(x) + arange(40)(Slice{}, newaxis)));

  // These overlap, leave gaps, and lie along both dims.
  std::vector<std::vector<Index>> windows;
  for (int i = 0; i < 5; ++i) {
    windows.push_back({Slice{7 * i + 1, 7 * i + 4}});
    windows.push_back({Slice{}, Slice{2 * i, 2 * i + 3}});
  }
  Tensor uses = zeros_like(x);
  for (const auto& window : windows) uses = slice_assign(uses, window, slice(uses, window) + 1);
  const auto squares = [&](const Tensor& whole) {
    Tensor total = zeros({});
    for (const auto& window : windows) total += sum(square(slice(whole, window)));
    return total;
  };
  EXPECT_TRUE(equal(grad(squares)(x), 2 * x * uses));
  const auto slopes = [&](const Tensor& whole) { return sum(grad(squares)(whole)); };
  EXPECT_TRUE(equal(grad(slopes)(x), 2 * uses));
}

TEST(Fusion, TheGradientOfThousandsOfStackedRowsTakesFewLaunches) {
  constexpr int kRows = 3000;
  const auto squares = [](const Tensor& whole) {
    Tensors rows;
    for (int row = 0; row < kRows; ++row) rows.push_back(whole(row) * 2);
    return sum(square(stack(rows)));
  };
  const Tensor x = normals({kRows, 3});
  const int64_t before = stats().kernels_launched;
  EXPECT_TRUE(equal(grad(squares)(x), 8 * x));
  EXPECT_LT(stats().kernels_launched - before, kRows / 10);
}

TEST(Fusion, EachBoundaryHasItsReason) {
  const Tensor x = normals({40, 30});
  const auto text = [](const Tensors& tensors) {
    return explain(tensors, {.target = "sm_90"}).text();
  };
  const Tensor large = normals({300, 300});
  EXPECT_THAT(text({large - sum(large)}), HasSubstr("reduction of everything"));
  EXPECT_THAT(text({sum(large, 0)}), HasSubstr("parts of a reduction"));
  EXPECT_THAT(text({flip(sum(x, 1), 0)}), HasSubstr("another index"));
  EXPECT_THAT(text({sum(x - sum(x, 1, kKeep), 0)}), HasSubstr("other dims"));
}

TEST(Fusion, TablesWhatEachTapOfAWindowWouldRepeat) {
  const Tensor mixed = normals({8, 200'000}) * cos(normals({200'000}));
  EXPECT_EQ(gpu_launches({sum(unfold(mixed, 1, 64, 64), -1)}), 1);
  EXPECT_EQ(gpu_launches({sum(unfold(mixed, 1, 64, 2), -1)}), 2);
}

ir::Plan plan_of(const Tensors& tensors, const ir::Target& target = kSimulatedGpu) {
  return passes::make_plan(frontend::capture(tensors).graph, target, true);
}

bool computes(const ir::Plan& plan, const ir::Group& group, ir::Op op) {
  return std::ranges::any_of(group.values, [&](ir::Id id) { return plan.graph[id].op == op; });
}

TEST(Fusion, OnlyAMapRunsTheLoopsOfASortedScatter) {
  const Tensor sums = index_add(normals({500, 47}), 0, choices({4000}, 500), normals({4000, 47}));
  for (const Tensor& next : {log_softmax(sums * 0.9), cumsum(sums, 1), sum(sums, 0)}) {
    const ir::Plan plan = plan_of({next});
    EXPECT_TRUE(passes::contains(plan.graph, ir::Op::reduce_range));
    for (const ir::Group& group : plan.groups) {
      EXPECT_TRUE(group.kernel_shape == ir::KernelShape::map ||
                  !computes(plan, group, ir::Op::reduce_range));
    }
  }
}

TEST(Fusion, AReductionTakesNoTranspositionAlong) {
  const Tensor x = normals({2048, 2048});
  EXPECT_EQ(gpu_launches({sum(x, 1), x * 2}), 1);
  EXPECT_EQ(gpu_launches({sum(x, 1), transpose(x) * 2}), 2);
}

// As a weight's gradient is from the layer that it belongs to.
TEST(Fusion, JoinsKernelsThatLieFarApartInTheGraph) {
  const Tensor x = normals({8, 64});
  const auto launches = [&](bool with_maxima) {
    Tensor y = sum(x, 1);
    for (int step = 0; step < 600; ++step) y = cumsum(y, 0);
    return gpu_launches(with_maxima ? Tensors{y, amax(x, 1)} : Tensors{y});
  };
  EXPECT_EQ(launches(true), launches(false));
}

TEST(Fusion, FinishesTheStatisticsOfChannelsOnce) {
  const Tensor x = normals({64, 16, 64, 64});
  const Tensor scale = rsqrt(mean(square(x), {0, 2, 3}, kKeep) + 1e-5);
  const ir::Plan plan = plan_of({x * scale});
  EXPECT_FALSE(computes(plan, plan.groups.back(), ir::Op::sqrt));
  EXPECT_EQ(plan.groups.size(), 3);
}

TEST(Fusion, StoresAWidenedValueNarrow) {
  Tensor x = normals({512, 512}, bfloat16);
  for (int n = 0; n < 8; ++n) x = tanh(x);
  const Tensor wide = x.to(float32);
  const ir::Plan plan = plan_of({flip(wide, 0) + flip(wide, 1)});
  ASSERT_EQ(plan.groups.size(), 2);
  EXPECT_EQ(plan.graph[plan.groups[0].writes().at(0)].dtype, bfloat16);
}

TEST(Fusion, ACpuComputesTheValuesOfAScatterInAMap) {
  const Tensor x = normals({100'000});
  const ir::Target cpu{.vector_bytes = 32};
  const auto computes_them = [&](const Tensor& values) {
    const ir::Plan plan =
        plan_of({index_add(zeros({1'000'000}), 0, choices({100'000}, 1000), values)}, cpu);
    return computes(plan, plan.groups.back(), ir::Op::mul);
  };
  EXPECT_TRUE(computes_them(x * x));
  EXPECT_FALSE(computes_them(exp(x) * sin(x)));
}

TEST(Fusion, StoresNoPositionsToWarpAFewChannels) {
  const Tensor images = normals({4, 3, 256, 256});
  const auto warped = [&](const Tensor& grid) { return grid_sample(images, grid); };
  const auto [y, slopes] = vjp(warped, normals({4, 256, 256, 2}), images);
  EXPECT_EQ(gpu_launches({y}), 1);
  EXPECT_EQ(gpu_launches({y, slopes}), 2);
}

TEST(Fusion, CountsTheCodeThatResultsShareOnce) {
  const auto results = [](bool are_alike) {
    Tensors all;
    Tensor chain;
    for (int result = 0; result < 60; ++result) {
      if (result == 0 || !are_alike) {
        chain = normals({300});
        for (int step = 0; step < 40; ++step) chain = abs(chain) - chain;
      }
      Tensor own = chain;
      for (int bit = 1; bit < 64; bit *= 2) own = (result & bit) != 0 ? -own : own + chain;
      all.push_back(own);
    }
    return all;
  };
  EXPECT_EQ(gpu_launches(results(true)), 1);
  EXPECT_GT(gpu_launches(results(false)), 1);
}

TEST(Fusion, StoresAPoolThatSeveralKernelsWouldReadTheImagesFor) {
  const Tensor fine = stored(zeros({1024, 1024}));
  const Tensor blocks = sum(reshape(fine + stored(ones({1024, 1024})), {512, 2, 512, 2}), {1, 3});
  const Tensor smooth = blocks + roll(blocks, 1, 0);
  const Tensors all{blocks - amax(smooth)};
  const ir::Plan plan = passes::make_plan(frontend::capture(all).graph, kSimulatedGpu);
  const auto reads_images = [&](const ir::Group& group) {
    return std::ranges::any_of(group.reads,
                               [&](ir::Id id) { return plan.graph[id].numel() == fine.numel(); });
  };
  EXPECT_EQ(std::ranges::count_if(plan.groups, reads_images), 1);
}

TEST(Fusion, WhatCountsEveryStepOfAChainRunsBesideIt) {
  const Tensor real = randn({4096, 1024});
  const Tensor imaginary = randn({4096, 1024});
  eval(real, imaginary);
  Tensor a = real;
  Tensor b = imaginary;
  Tensor steps = zeros_like(real);
  for (int i = 0; i < 50; ++i) {
    const Tensor is_inside = a * a + b * b < 4;
    steps += is_inside.to(float32);
    const Tensor next = a * a - b * b + real;
    b = where(is_inside, 2 * a * b + imaginary, b);
    a = where(is_inside, next, a);
  }
  EXPECT_EQ(gpu_launches({steps}), 1);
}

}  // namespace
}  // namespace lazyfuse::testing
