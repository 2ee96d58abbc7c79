// What a report says of boundaries, bytes and source lines, and how `lazyfuse check` judges.
#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <set>

#include "frontend/eval/capture.h"
#include "frontend/inspect/compare.h"
#include "frontend/inspect/explanation.h"
#include "frontend/inspect/wording.h"
#include "frontend/settings.h"
#include "tests/support/inputs.h"

namespace lazyfuse::testing {
namespace {

using ir::Reason;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr ReduceOptions kKeep{.keepdim = true};

inspect::Explanation on_gpu(const Tensors& tensors) {
  return {frontend::capture(tensors, frontend::Purpose::explain), inspect::named_target("sm_90"),
          true};
}

TEST(Report, EachReasonIsProvokedAndHasItsRemedy) {
  const Tensor x = normals({40, 30});
  const Tensor large = normals({300, 300});
  const Tensor rows = sum(x, 1, kKeep);
  const Tensor y = exp(x);
  const Tensor doubled = y * 2;
  Tensor chain = x;
  for (int step = 0; step < 400; ++step) chain = sin(chain);
  const Tensor square = normals({40, 40});
  const std::tuple<Reason, Tensors, const char*> cases[] = {
      {Reason::fusion_off, {exp(x) + 1}, "unset LAZYFUSE_FUSE"},
      {Reason::other_index,
       {flip(rows, 0)},
       "shift, transpose or gather the operand of the reduction"},
      // It is stored anyway, but still cuts.
      {Reason::other_index, {y, y(Slice{1}) + 1}, "shift, transpose, broadcast or gather what"},
      {Reason::whole_reduction, {large - sum(large)}, "reduce each row apart"},
      {Reason::other_shape,
       {amax(sum(reshape(x, {4, 10, 30}), 2), 1)},
       "give both the same number"},
      {Reason::other_dims, {sum(x - rows, 0)}, "reduce the same dims"},
      {Reason::split_reduction, {sum(large, 0)}, "only shorter reductions"},
      {Reason::own_kernel,
       {cumsum(softmax(x), 1)},
       "a scan takes only elementwise ops and views before"},
      {Reason::own_kernel, {matmul(square, y)}, "a product takes only views"},
      {Reason::own_kernel, {sum(matmul(square, x), 1)}, "a product takes elementwise ops after it"},
      {Reason::kernel_between,
       {y, doubled, y + flip(cumsum(doubled, 1), 0)},
       "remove the boundaries"},
      {Reason::too_large, {chain}, "use fewer ops"},
  };
  std::set<Reason> provoked{Reason::requested};
  for (const auto& [reason, tensors, remedy] : cases) {
    const frontend::FusionScope scope(reason != Reason::fusion_off);
    EXPECT_THAT(explain(tensors, {.target = "sm_90"}).text(),
                HasSubstr(absl::StrCat("reason  ", ir::describe(reason), "\n  remedy  ", remedy)));
    provoked.insert(reason);
  }
  EXPECT_THROW(ir::describe(static_cast<Reason>(provoked.size())), Error) << "A reason has no case";
}

TEST(Report, NamesTheLinesAndTheCostOfABoundary) {
  const frontend::FusionScope fused(true);
  const Tensor x = normals({300, 300});
  const int line = __LINE__;
  const Tensor top = amax(x);
  const Tensor y = exp(x - top);

  const auto at = [&](int offset) { return absl::StrCat(__FILE__, ":", line + offset, "\n"); };
  EXPECT_THAT(
      explain({y}, {.target = "sm_90", .source_lines = true}).text(),
      AllOf(HasSubstr(
                "2 kernels for sm_90 move 1.08 MB. Without fusion, 3 kernels would move 1.8 MB."),
            HasSubstr("float32[1, 1] costs 360 kB\n"),  // x is read twice.
            HasSubstr("from    kernel 1, reduce max at " + at(1)),
            HasSubstr("to      kernel 2, sub at " + at(2)),
            ::testing::ContainsRegex("map over 90000 elements, in [0-9]+ blocks of [0-9]+ threads"),
            HasSubstr("2 forward and 0 backward ops read 360 kB and write 360 kB; without "
                      "fusion they would move 1.44 MB")));
  EXPECT_THAT(explain({y}).text(), Not(HasSubstr("report_test")));
  EXPECT_THAT(explain({y}).dot(),
              HasSubstr(absl::StrCat("reduce max\\nreport_test.cc:", line + 1)));
  EXPECT_THAT(explain({y}).html(), HasSubstr(absl::StrCat(">report_test.cc:", line + 2, "<")));
}

TEST(Report, GradientsAndWhatPassesMakeKeepTheUsersLine) {
  const Tensors arguments{normals({300, 64}), normals({64})};
  const int line = __LINE__;
  const auto loss = [](const Tensors& a) {
    const Tensor scaled = a[0] * a[1];
    return sum(tanh(scaled));
  };
  const inspect::Explanation explanation = on_gpu(with_grad(loss, arguments));
  ASSERT_EQ(explanation.boundaries.size(), 1);
  const ir::Id parts = explanation.boundaries[0].id;
  EXPECT_EQ(explanation.plan.graph[parts].op, ir::Op::reduce_parts);
  EXPECT_TRUE(explanation.plan.graph[parts].backward);
  EXPECT_EQ(explanation.sources[parts], (ir::SourceLine{__FILE__, line + 2}));
  EXPECT_GT(explanation.kernels[0].forward_ops, 0);
  EXPECT_GT(explanation.kernels[0].backward_ops, 0);
}

TEST(Report, EstimatesEachKernelsTimeAndNamesItsBound) {
  const frontend::FusionScope fused(true);
  const auto text = [](const Tensor& x) { return explain({x}, {.target = "sm_90"}).text(); };
  const Tensor large = normals({2048, 2048});
  // 33.6 MB at 3 TB/s, a launch of 3 us, and a third of 0.7 us for the arithmetic.
  EXPECT_THAT(text(large + 1), HasSubstr("about 14.5 us, bound by memory"));
  EXPECT_THAT(text(normals({100}) + 1), HasSubstr("bound by its launch"));
  EXPECT_THAT(text(large(0) + 1), HasSubstr("bound by its launch"));
  EXPECT_THAT(text(softmax(large(choices({2}, 2048)))), HasSubstr("bound by its launch"));
  EXPECT_THAT(text(matmul(large, large)), HasSubstr("bound by arithmetic"));
  EXPECT_THAT(text(sin(sin(sin(sin(sin(sin(sin(large)))))))), HasSubstr("bound by arithmetic"));
  EXPECT_THAT(explain({large + 1}, {.target = "cpu"}).text(),
              HasSubstr("on one core, bound by memory"));
}

TEST(Report, ALongLoopIsNoLongerToReadThanAShortOne) {
  const frontend::FusionScope fused(true);
  const auto text = [](int steps) {
    Tensor x = normals({64, 64});
    for (int step = 0; step < steps; ++step) x = transpose(softmax(x));
    return explain({x}, {.target = "sm_90"}).text();
  };
  const std::string longer = text(100);
  EXPECT_EQ(std::ranges::count(longer, '\n'), std::ranges::count(text(50), '\n'));
  EXPECT_THAT(longer,
              ::testing::ContainsRegex("runs [0-9]+ times, in about [0-9.]+ us: as kernels"));
  EXPECT_THAT(longer, ::testing::ContainsRegex("alike   [0-9]+ of this op and line cost"));
  EXPECT_THAT(text(3), Not(HasSubstr("alike")));
}

TEST(Report, AComboIsOneKernel) {
  Tensors tensors;
  for (int i = 0; i < 8; ++i) tensors.push_back(exp(normals({64 * (i + 1)})));
  const inspect::Explanation explanation = on_gpu(tensors);
  ASSERT_EQ(explanation.kernels.size(), 1);
  EXPECT_EQ(explanation.kernels[0].combo, 8);
  EXPECT_EQ(explanation.kernels[0].forward_ops, 8);
  EXPECT_EQ(explanation.kernels[0].bytes_read, 64 * 36 * 4);
}

TEST(Check, OnlyWhatFollowsAFloatSumMayDiffer) {
  const ir::Listing listing = ir::read_lf(R"(lazyfuse 1
    x = input : float32[4]
    top = reduce x op=max dims=[0]
    total = reduce x op=add dims=[0]
    half = cast total : float16[1]
    again = cast half : float64[1]
    whole = cast x : int32[4]
    count = reduce whole op=add dims=[0]
    return)");
  EXPECT_THAT(inspect::tolerances(listing), ElementsAre(0, 0, 1e-4, 1e-2, 1e-2, 0, 0));
}

TEST(Check, FindsEachKindOfDifference) {
  using Pair = std::array<float, 2>;
  const auto judge = [](Pair actual, Pair expected, double tolerance) {
    const auto bytes = [](const Pair& pair) {
      return std::string(reinterpret_cast<const char*>(&pair), sizeof(pair));
    };
    const inspect::Verdict verdict =
        inspect::compare(bytes(actual), bytes(expected), float32, tolerance);
    EXPECT_EQ(verdict.agrees, !verdict.text.starts_with("DIFFERENT"));
    return verdict.text;
  };
  EXPECT_EQ(judge({3, 4}, {3, 4}, 0), "identical");
  EXPECT_EQ(judge({3, -NAN}, {3, NAN}, 0), "identical (1 of 2 are NaN or infinite)");
  EXPECT_EQ(judge({3, -0.0F}, {3, 0}, 0), "DIFFERENT in 1 of 2 elements");
  EXPECT_EQ(judge({3, 4.5}, {3, 4}, 0.2),
            "close, with a relative error of 0.1 where 0.2 is allowed");
  for (const float wrong : {4.5F, NAN, INFINITY}) {
    EXPECT_THAT(judge({3, wrong}, {3, 4}, 0.05), HasSubstr("DIFFERENT"));
    EXPECT_THAT(judge({3, 4}, {3, wrong}, 0.05), HasSubstr("DIFFERENT"));
  }
}

}  // namespace
}  // namespace lazyfuse::testing
