// Every schedule of the scan and sort kernels, against the oracle.
#include <gtest/gtest.h>

#include <cmath>

#include "tests/support/check.h"
#include "tests/support/inputs.h"

namespace lazyfuse::testing {
namespace {

struct Line {
  Shape shape;
  int dim;
  size_t launches;
};

std::ostream& operator<<(std::ostream& out, const Line& line) {
  return out << "dim " << line.dim << " of " << line.shape;
}

Tensors both(const ValuesIndices& result) { return {result.values, result.indices}; }

// Sums of small integers are exact, so the oracle allows no error that could hide a lost element.
TEST(ScanKernel, EveryScheduleInBothDirections) {
  const std::vector<Line> lines{{{700, 2}, 1, 1},  {{300, 3}, 1, 1},   {{70, 16}, 1, 1},
                                {{9, 131}, 1, 1},  {{3, 1024}, 1, 1},  {{2, 4099}, 1, 1},
                                {{9000}, 0, 1},    {{140001}, 0, 1},   {{2, 66000}, 1, 1},
                                {{3, 700}, 0, 1},  {{5, 37, 3}, 1, 1}, {{2, 70, 132}, 1, 1},
                                {{1100, 4}, 0, 1}, {{35001, 2}, 0, 3}, {{2, 2100, 32}, 1, 3}};
  for (const Line& line : lines) {
    SCOPED_TRACE(::testing::Message() << line);
    const Tensor x = choices(line.shape, 9, float32);
    const auto f = [&](const Tensor& a) { return cumsum(a, line.dim); };
    EXPECT_EQ(gpu_launches({f(x - 4) * 2}), line.launches);
    expect_correct({f(x - 4) * 2});
    expect_correct(leaves(vjp(f, x, x)));
  }
}

TEST(ScanKernel, EveryWayOfCombining) {
  for (const DType dtype : {bool_, int8, uint16, int64, bfloat16, float64}) {
    SCOPED_TRACE(dtype);
    const Tensor x = abs(normals({40, 144})).to(dtype);
    const Tensor factors = (choices({40, 144}, 2) * 2 - 1).to(dtype);
    const int dim = element_size(dtype) == 2 ? 0 : 1;
    expect_correct({cumsum(x, dim, {.dtype = dtype}), cumprod(factors, 1 - dim, {.dtype = dtype}),
                    cummax(x, dim).indices, cummin(x, 1 - dim).values});
  }
}

TEST(ScanKernel, LooksBackOverTilesOfEveryWidthOfElement) {
  for (const DType dtype : {bool_, int8, int64, float64}) {
    SCOPED_TRACE(dtype);
    const Tensor x = (choices({2, 35000}, 9) - 5).to(dtype);
    const Tensor y = cumsum(x, 1, {.dtype = dtype});
    expect_correct({y, sum(y)});
  }
  expect_correct({cummin(normals({20001}), 0).values});
}

TEST(ScanKernel, FusesViewsBeforeAndTotalsAfter) {
  const Tensor x = choices({12, 300}, 9, int32);
  const Tensor y = cumsum(pad(transpose(x), {1, 3, 0, 2}, PadMode::reflect), 1);
  const Tensors all{y * 3 + choices({16}, 5), amax(y)};
  EXPECT_EQ(gpu_launches(all), 1);
  expect_correct(all);
}

// A view of a huge tensor is enough to widen a kernel's indices.
TEST(ScanKernel, RunsFromTheEndBetweenTwoFlips) {
  for (const DType dtype : {int8, bfloat16, float32}) {
    for (const int dim : {0, 1}) {
      SCOPED_TRACE(::testing::Message() << dtype << " along " << dim);
      const Tensor x = choices({12, 40}, 5, dtype);
      const Tensor to_go = flip(cumsum(flip(x, dim), dim), dim) + x;
      EXPECT_EQ(gpu_launches({to_go}), 1);
      expect_correct({to_go});
      expect_correct({flip(cumsum(x, dim), {0, 1}), flip(cumprod(x > 0, dim), 1 - dim)});
      expect_correct({flip(cummax(x, dim).values, dim)});
      const Tensor sums = cumsum(x * 2, dim);
      expect_correct({sums - flip(sums, dim)});
    }
  }
}

TEST(ScanAndSortKernels, WorkWith64BitIndices) {
  const Tensor row = choices({9000}, 500, int32);
  const Tensor far = expand(row, {1 << 20, 9000})(Slice{-2});
  const Tensor near = expand(row, {2, 9000});
  const auto all = [](const Tensor& x) {
    return Tensors{cumsum(x, 1), cumsum(x, 0), sort(x).indices, topk(x, 7).indices};
  };
  const Tensors wide = all(far);
  const Tensors narrow = all(near);
  EXPECT_NE(explain(wide, {.target = "sm_90"}).ptx().find("mul.hi.u64"), std::string::npos);
  for (size_t i = 0; i < wide.size(); ++i) EXPECT_TRUE(equal(wide[i], narrow[i])) << i;
}

TEST(SortKernel, WholeRunsAndMerges) {
  const std::vector<Line> lines{
      {{5, 1}, 1, 1}, {{700, 2}, 1, 1},   {{50, 37}, 1, 1},  {{3, 1024}, 1, 1}, {{2, 2500}, 1, 1},
      {{5000}, 0, 1}, {{3, 7, 90}, 1, 1}, {{2, 8193}, 1, 3}, {{9000, 2}, 0, 3}, {{21000}, 0, 4}};
  for (const Line& line : lines) {
    SCOPED_TRACE(::testing::Message() << line);
    const Tensors sorted = both(sort(choices(line.shape, 500, float32), {.dim = line.dim}));
    EXPECT_EQ(gpu_launches(sorted), line.launches);
    expect_correct(sorted);
  }
}

TEST(SortKernel, KeysOfTwoWords) {
  expect_correct(both(sort(normals({9000}, float64), {.descending = true})));
  expect_correct(both(topk(choices({2, 3000}, 40), 50)));
}

TEST(SortKernel, TopkOfEveryKindOfRun) {
  struct Case {
    Line line;
    int64_t k;
  };
  const std::vector<Case> cases{
      {{{40, 64}, 1, 1}, 2},     {{{3, 512}, 1, 1}, 128}, {{{2, 8192}, 1, 1}, 16},
      {{{2, 5001}, 1, 1}, 1},    {{{700, 3}, 0, 1}, 5},   {{{50257}, 0, 1}, 40},
      {{{65536 + 8}, 0, 2}, 20}, {{{13000}, 0, 2}, 300},  {{{13000}, 0, 3}, 3000}};
  for (const auto& [line, k] : cases) {
    SCOPED_TRACE(::testing::Message() << k << " along " << line);
    const Tensors top = both(topk(normals(line.shape), k, {.dim = line.dim}));
    EXPECT_EQ(gpu_launches(top), line.launches);
    expect_correct(top);
  }
}

TEST(SortKernel, TheSieveSurvivesTiesAndItsWorstCase) {
  const Tensor column = arange(8192).to(float32);
  // With vectors of 4, all keys of the first 15 groups pass, and one of the 16th.
  const Tensor by_group = -floor(remainder(column, 1024) / 4);
  const Tensor rows =
      stack({column * 0, column * NAN, column, -column, by_group, choices({8192}, 2, float32)});
  eval(rows);
  expect_correct(both(topk(rows, 16)));
}

}  // namespace
}  // namespace lazyfuse::testing
