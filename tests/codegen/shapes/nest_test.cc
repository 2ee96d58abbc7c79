// Products whose squares are never stored: the results, the tiles that are skipped, and the memory.
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "frontend/eval/capture.h"
#include "frontend/inspect/explanation.h"
#include "frontend/planning.h"
#include "frontend/settings.h"
#include "passes/pipeline.h"
#include "tests/random/seeds.h"
#include "tests/support/check.h"
#include "tests/support/expect.h"
#include "tests/support/inputs.h"
#include "tests/support/simulator.h"
#include "tests/support/snapshot.h"
#include "tests/support/targets.h"

namespace lazyfuse::testing {
namespace {

using ::testing::Each;

ir::Target gpu(const char* name) { return eager(inspect::named_target(name)); }
ir::Target cpu(int bytes) {
  return eager({.vector_bytes = bytes, .has_dot_products = bytes == 64});
}

void expect_nested(const Tensors& results, const std::vector<ir::Target>& targets) {
  const auto [graph, feed] = snapshot(results);
  const std::vector<Expected> expected = run_oracle(graph, feed, Math::reference);
  for (const ir::Target& target : targets) {
    SCOPED_TRACE(absl::StrCat("sm_", target.sm, ", ", target.vector_bytes, " bytes"));
    EXPECT_GT(count_kernels(ir::KernelShape::nest, results, target), 0);
    const std::vector<std::string> actual = simulate(graph, feed, true, target);
    for (size_t i = 0; i < results.size(); ++i)
      EXPECT_EQ(find_mismatch(expected[i], actual[i]), "") << "result " << i;
  }
  if (default_device().is_cuda()) expect_correct(results);
}

Tensor gentle(const Shape& shape, DType dtype = float32) {
  const Tensor x = (normals(shape) / 8 + 0.25).to(dtype);
  eval(x);
  return x;
}

Tensor scores_of(const Tensors& x) { return matmul(x[0], transpose(x[1])); }

// How far each key lies ahead of each query.
Tensor ahead(const Tensor& scores) {
  return arange(scores.shape()[-1]) - arange(scores.shape()[-2])(Slice{}, newaxis);
}

Tensor causal(const Tensors& x, double fill = -INFINITY) {
  const Tensor scores = scores_of(x) * 0.25;
  return matmul(softmax(masked_fill(scores, ahead(scores) > 0, fill)), x[2]);
}
Tensor written_out(const Tensors& x) { return causal(x); }

Tensors heads(int64_t queries, int64_t keys, int64_t width, DType dtype, int64_t value_width = 8) {
  return {gentle({queries, width}, dtype), gentle({keys, width}, dtype),
          gentle({keys, value_width}, dtype)};
}

TEST(Nest, AttentionAndItsGradients) {
  expect_nested(with_vjp(written_out, heads(130, 137, 5, float32, 3)), {gpu("sm_86"), cpu(32)});
  expect_nested(with_vjp(written_out, heads(128, 128, 2, float64, 4)), {gpu("sm_90"), cpu(16)});
}

TEST(Nest, NarrowFactors) {
  expect_nested(with_vjp(written_out, heads(128, 134, 16, bfloat16, 24)), {gpu("sm_80"), cpu(64)});
  expect_nested(with_vjp(written_out, heads(131, 129, 7, float16, 9)), {gpu("sm_75")});
}

// The keys serve as two factors from one slab, and then as ragged ones that pass through registers.
TEST(Nest, WarpGroups) {
  expect_nested(with_vjp(written_out, heads(136, 200, 16, bfloat16, 16)), {gpu("sm_90")});
  const auto attend = [](const Tensors& x) {
    return attention(x[0], x[1], x[2], {.causal = true});
  };
  expect_nested(with_vjp(attend, heads(131, 129, 7, float16, 72)), {gpu("sm_90")});
}

// More steps than a warp looks up at once, of which some in the middle are skipped.
TEST(Nest, LongSweepsWithGaps) {
  for (const int64_t keys : {2048, 2200}) {
    const Tensor scores = scores_of(heads(128, keys, 8, bfloat16));
    const Tensor is_far = (arange(keys) > 70) & (arange(keys) < keys - 130);
    expect_nested({amax(masked_fill(scores, is_far, -INFINITY), 1)}, {gpu("sm_90"), gpu("sm_80")});
  }
}

TEST(Nest, WideFactors) {
  const auto squared = [](const Tensors& x) { return Tensors{matmul(square(scores_of(x)), x[2])}; };
  expect_nested(squared(heads(128, 130, 4, bfloat16, 255)), {gpu("sm_90"), cpu(64)});
  expect_nested(squared(heads(128, 131, 61, float16, 8)), {gpu("sm_75")});
}

TEST(Nest, SharedKeysAndDropout) {
  const Tensors x{gentle({2, 65, 4}), gentle({1, 128, 4}), gentle({1, 128, 4})};
  const auto attend = [](const Tensors& in) {
    return attention(in[0], in[1], in[2], {.causal = true, .dropout = 0.25});
  };
  expect_nested(with_vjp(attend, x), {gpu("sm_90"), cpu(64)});
}

// The products of 16 bits meet terms of 32.
TEST(Nest, SlopeCapAndPadding) {
  const Tensors x{gentle({2, 128, 8}, bfloat16), gentle({2, 132, 8}, bfloat16),
                  gentle({2, 132, 4})};
  const Tensor scores = scores_of(x).to(float32);
  const Tensor sloped =
      tanh(scores / 2) * 2 - abs(ahead(scores)) * reshape(tensor({0.01, 0.02}), {2, 1, 1});
  const Tensor is_padding = arange(132) >= reshape(tensor({40, 130}), {2, 1, 1});
  expect_nested({matmul(softmax(masked_fill(sloped, is_padding, -INFINITY)), x[2])},
                {gpu("sm_90"), cpu(64)});
}

TEST(Nest, ReductionsOfRowsColumnsAndEverything) {
  const Tensors x{choices({3, 129, 3}, 9, float32), choices({3, 129, 3}, 9, float32)};
  const Tensor scores = scores_of(x);
  const Tensor both = scores - 2 * transpose(scores);
  expect_nested({argmin(both, -1), amax(both, 1), sum(both), sum(both > 0, {0, 1})},
                {gpu("sm_90"), cpu(32)});
}

int count_nests(const Tensors& results, const ir::Target& target = gpu("sm_90")) {
  return count_kernels(ir::KernelShape::nest, results, target);
}

TEST(Nest, SinksOfOneSquareShareAKernel) {
  for (const DType dtype : {float32, bfloat16}) {
    const Tensors x = heads(130, 136, 16, dtype, 24);
    // A square that is held gets stored once it has been needed twice.
    const auto scores = [&] { return scores_of(x); };
    const auto totals = [&] { return sum(scores(), 1, {.keepdim = true}); };
    const auto mixed = [&] { return matmul(scores(), x[2]); };
    EXPECT_EQ(count_nests({totals(), sum(scores(), 0)}), 2) << "They sweep in other directions.";
    EXPECT_EQ(count_nests({mixed(), matmul(scores(), x[1])}), 2) << "Their widths differ.";
    EXPECT_EQ(count_nests({matmul(scores() / totals(), x[2])}), 2) << "One waits for the other.";
    const std::vector<Tensors> together{
        {totals(), amax(scores(), 1)},
        {mixed() / totals(), log(totals()), amin(scores(), 1), sum(totals())},
        {mixed(), mixed() * matmul(square(scores()), flip(x[2], 0))},
        {matmul(scores(), x[2](Slice{}, Slice{0, 3})) - totals(), totals()}};
    for (const Tensors& results : together) {
      EXPECT_EQ(count_nests(results), 1);
      expect_nested(results, {gpu("sm_90"), gpu("sm_80")});
    }
  }
}

TEST(Nest, AttentionWithItsGradientsTakesFourKernels) {
  const auto attend = [](const Tensors& x) {
    return attention(x[0], x[1], x[2], {.causal = true});
  };
  const auto results = [&](int64_t width) {
    return with_vjp(attend, Tensors(3, ones({4096, width}, {.dtype = bfloat16})));
  };
  EXPECT_EQ(count_nests(results(128)), 4);
  EXPECT_EQ(count_nests(results(256)), 5) << "Two sets of sums outgrow the registers.";
  const ir::Graph graph = frontend::capture(results(128)).graph;
  for (const ir::Launch& launch :
       frontend::plan_and_lower(graph, gpu("sm_90"), true).lowered.launches) {
    EXPECT_LE(2 * ir::shared_bytes(launch.kernel), gpu("sm_90").shared_bytes) << "Two blocks fit.";
  }
}

// One element makes a tile count as masked, and so does -0 in floats that are added.
TEST(Nest, AppliesAMaskWhereverItChangesAnything) {
  const Tensors x{choices({130, 8}, 3, bfloat16) - 1, choices({200, 8}, 3, bfloat16) - 1};
  const Tensor hidden = slice_assign(zeros({130, 200}, {.dtype = bool_}), {129, 64}, true);
  const Tensor added = slice_assign(slice_assign(zeros({130, 200}), {5, 199}, 100), {64, 3}, -0.0);
  eval(x, hidden, added);
  const auto scores = [&] { return scores_of(x).to(float32); };
  const Tensor signs = 1 / (-square(scores()) * 0 + added);
  for (const Tensor& masked : {masked_fill(scores(), hidden, 100), where(!hidden, scores(), 100),
                               scores() + added, clamp(signs, -1, 1)}) {
    expect_nested({sum(masked, 0), sum(masked, 1)}, {gpu("sm_90"), gpu("sm_75")});
  }
}

// Maps, masks and sinks in any order, on whole numbers with perhaps one that is not finite.
Tensors random_nests(uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto pick = [&](int count) { return static_cast<int>(random() % count); };
  const DType dtype = std::array{float32, bfloat16, float16}[pick(3)];
  const int64_t batch = 1 + pick(2);
  const int64_t rows = 128 + pick(3) * pick(40);
  const int64_t columns = 128 + pick(3) * pick(40);
  const Tensor finite = choices({batch, 256, 256}, 3, dtype) - 1;
  const Tensor spoilt =
      slice_assign(finite, {0, 31, 31}, full({}, pick(2) == 0 ? INFINITY : NAN, {.dtype = dtype}));
  eval(finite, spoilt);
  const auto matrices = [&](int64_t height, int64_t width) {
    const Tensor all = pick(8) == 0 ? spoilt : finite;
    const Tensor turned = pick(2) == 0 ? transpose(all) : all;
    return narrow(narrow(turned, 1, 31 - pick(2) * 7, height), 2, 24, width);
  };
  const auto square = [&] {
    const int64_t inner = 2 + pick(9);
    const Tensor left = matrices(rows, inner);
    return matmul(left, matrices(inner, columns));
  };

  Tensor x = square();
  for (int step = pick(4); step >= 0; --step) {
    const double fill = std::array{0.0, 0.0, -HUGE_VAL, 1.0}[pick(4)];
    switch (pick(8)) {
      case 0: x = masked_fill(x, ahead(x) > pick(60) - 30, fill); break;
      case 1: x = where(abs(ahead(x)) < pick(70), x, fill); break;
      case 2: x = masked_fill(x, arange(rows)(Slice{}, newaxis) >= pick(100), fill); break;
      case 3: x = masked_fill(x, ahead(x) < 0, 0) * square(); break;
      case 4: x -= amax(x, {pick(2) - 2}, {.keepdim = true}); break;
      case 5: x = transpose(transpose(x) / -2); break;
      case 6: x = clamp_min(x + where(ahead(x) > 0, fill, 0.0).to(dtype), 0); break;
      default: x = x * matrices(1, columns);
    }
  }
  const int64_t width = 3 + pick(20);
  return {pick(2) == 0 ? matmul(x, matrices(columns, width)) : matmul(matrices(width, rows), x),
          pick(2) == 0 ? sum(x, {pick(2) - 2}) : amax(x, {pick(2) - 2})};
}

TEST(Nest, RandomMapsAndMasks) {
  for (uint64_t seed = first_seed(); seed < first_seed() + program_count() / 16; ++seed) {
    SCOPED_TRACE(seed);
    expect_nested(random_nests(seed),
                  {gpu(seed % 2 == 0 ? "sm_90" : "sm_75"), cpu(16 << seed % 3)});
  }
}

// For each nest, how many of its tiles it skips.
std::vector<int64_t> skipped_tiles(const Tensors& results) {
  const auto [graph, feed] = snapshot(results);
  ir::Graph masked;
  passes::make_plan(graph, gpu("sm_90"), true, [&](std::string_view pass, const ir::Plan& plan) {
    if (pass == "skip_masked_tiles") masked = plan.graph;
  });
  masked.outputs.clear();
  for (const ir::Value& value : masked.values) {
    if (value.op == ir::Op::nest) masked.outputs.push_back(value.operands.back());
  }
  std::vector<int64_t> counts;
  for (const std::string& needed : simulate(masked, feed, true, gpu("sm_90"))) {
    counts.push_back(std::ranges::count(needed, 0));
  }
  return counts;
}

TEST(Nest, SkipsWhatAMaskEmpties) {
  const Tensors x = heads(150, 150, 2, bfloat16, 2);
  const std::vector<int64_t> three_in_each(7, 3);
  EXPECT_EQ(skipped_tiles(with_vjp(written_out, x)), three_in_each);
  const auto attend = [](const Tensors& in) {
    return attention(in[0], in[1], in[2], {.causal = true, .dropout = 0.5});
  };
  EXPECT_EQ(skipped_tiles(with_vjp(attend, x)), std::vector<int64_t>(6, 3));

  const auto in_a_band = [](const Tensors& in) {
    const Tensor scores = tanh(scores_of(in) / 30) * 30;
    return matmul(softmax(where(abs(ahead(scores)) < 9, scores, -INFINITY)), in[2]);
  };
  EXPECT_THAT(skipped_tiles(with_vjp(in_a_band, x)), Each(2));
  const Tensor added = triu(full({150, 150}, -INFINITY, {.dtype = bfloat16}), 1);
  const auto by_adding = [&](const Tensors& in) {
    return matmul(softmax(scores_of(in) + added), in[2]);
  };
  EXPECT_EQ(skipped_tiles(with_vjp(by_adding, x)), three_in_each);
  // A finite fill takes part in the maximum, and then vanishes.
  EXPECT_EQ(skipped_tiles({causal(x, -1e9)}), (std::vector<int64_t>{0, 3, 3}));
}

TEST(Nest, SkipsNothingThatCounts) {
  Tensors x = heads(128, 128, 2, float32, 2);
  expect_nested({causal(x, -1)}, {gpu("sm_90")});

  // 0 times infinity is NaN, also for the queries that are not meant to see this value.
  x[2] = slice_assign(x[2], {127, 0}, full({}, INFINITY));
  eval(x);
  EXPECT_EQ(skipped_tiles({causal(x)}), (std::vector<int64_t>{1, 1, 0}));
  expect_nested(with_vjp(written_out, x), {gpu("sm_90")});
}

TEST(Nest, LeavesASquareThatIsNeededWhole) {
  const Tensors x = heads(128, 128, 4, float32);
  const Tensor shares = softmax(scores_of(x));
  const Tensor mixed = matmul(shares, x[2]);
  EXPECT_EQ(count_kernels(ir::KernelShape::nest, {mixed}, gpu("sm_90")), 3);
  EXPECT_EQ(count_kernels(ir::KernelShape::nest, {mixed, shares}, gpu("sm_90")), 0);
  EXPECT_EQ(count_kernels(ir::KernelShape::nest, {mixed, cumsum(shares, 1)}, gpu("sm_90")), 0);
}

TEST(Nest, StoresWhatWouldBeRepeatedTooOften) {
  const auto nests_after = [](int steps) {
    const Tensor points = ones({32768, 64}, {.dtype = bfloat16});
    const Tensor kernel = exp(matmul(points, transpose(points)));
    Tensor x = points;
    for (int step = 0; step < steps; ++step) x = matmul(kernel, x);
    return count_kernels(ir::KernelShape::nest, {x}, kSimulatedGpu);
  };
  EXPECT_EQ(nests_after(3), 3);
  EXPECT_EQ(nests_after(30), 0);

  // All heads and all nests share this bias.
  const Tensors x(3, ones({64, 1024, 64}, {.dtype = bfloat16}));
  const Tensor scores = scores_of(x);
  const Tensor bias = sin(log1p(abs(ahead(scores)).to(float32))).to(bfloat16);
  const auto report = explain({matmul(softmax(scores + bias), x[2])}, {.target = "sm_90"});
  const auto count_with = [&](const char* word) {
    return std::ranges::count_if(
        report.kernels, [&](const auto& kernel) { return absl::StrContains(kernel.name, word); });
  };
  EXPECT_EQ(count_with("nest"), 3);
  EXPECT_EQ(count_with("log1p"), 1);
}

TEST(Nest, LongTextsStoreNoSquareOnAnyGpu) {
  constexpr int64_t kLength = 65536;
  for (const auto& [name, width] :
       {std::pair("sm_75", 64), {"sm_80", 256}, {"sm_86", 128}, {"sm_90", 80}}) {
    const ir::Target target = inspect::named_target(name);
    const Tensors x(3, ones({kLength, width}, {.dtype = float16}));
    const auto attend = [](const Tensors& in) {
      return sum(attention(in[0], in[1], in[2], {.causal = true, .dropout = 0.1}));
    };
    const ir::Graph graph = frontend::capture(with_grad(attend, x)).graph;
    const ir::Plan plan = frontend::verified_plan(graph, target, true);
    for (const ir::Group& group : plan.groups) {
      for (const ir::Id id : group.writes())
        EXPECT_LE(plan.graph[id].numel(), kLength * width) << name;
    }
    if (target.sm == 80) expect_compiles(graph, target, Assemble::yes);
  }
}

void expect_like_stored_square(const Expression& f, const Tensors& x) {
  const auto results = [&] {
    return with_grad([&](const Tensors& in) { return sum(square(f(in).to(float32))); }, x);
  };
  reset_peak_bytes();
  const int64_t before = stats().bytes_in_use;
  const Tensors nested = results();
  eval(nested);
  EXPECT_LT(stats().peak_bytes - before, x[0].shape()[0] * x[0].shape()[1] * x[1].shape()[1] / 2);

  const frontend::FusionScope unfused(false);
  const Tensors stored = results();
  eval(stored);
  for (size_t i = 0; i < stored.size(); ++i) {
    const Tensor wide = stored[i].to(float32);
    const auto error = (vector_norm(nested[i] - wide) / vector_norm(wide)).item<double>();
    EXPECT_LT(error, x[0].dtype() == float32 ? 1e-4 : 0x1p-7) << x[0].dtype() << ", result " << i;
  }
}

// At a size that the default device nests by itself.
TEST(Nest, AgreesWithTheStoredSquare) {
  const int64_t count = default_device().is_cuda() ? 64 : 8;
  for (const DType dtype : {float32, bfloat16}) {
    expect_like_stored_square(written_out,
                              {gentle({count, 2050, 40}, dtype), gentle({count, 2101, 40}, dtype),
                               gentle({count, 2101, 24}, dtype)});
  }
}

TEST(Nest, WideHeadsAgreeWithTheStoredSquare) {
  if (!default_device().is_cuda()) GTEST_SKIP() << "A CPU is too slow for so many scores.";
  const auto attend = [](const Tensors& x) {
    return attention(x[0], x[1], x[2], {.causal = true});
  };
  for (const int64_t width : {64, 80, 128}) {
    SCOPED_TRACE(width);
    Tensors x(3);
    for (Tensor& each : x) each = randn({8, 8192 + width, width}, {.dtype = float16});
    eval(x);
    expect_like_stored_square(attend, x);
  }
}

}  // namespace
}  // namespace lazyfuse::testing
