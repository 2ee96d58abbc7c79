// Kinds of input on which other fusing compilers have gone wrong. Each value is PyTorch's, unless
// docs/semantics.md has a rule of its own. Races and limits are tried at a large size too.
#include "tests/support/expect.h"
#include "tests/support/inputs.h"

namespace lazyfuse::testing {
namespace {

Tensor ints(const Values& values) { return vector_of(values, int32); }

TEST(Cases, PaddingAndViews) {
  const Tensor x = vector_of({2, 4});
  const Tensor halves = counting({67}, float16);
  const auto offset_sum = [&](int k) { return sum((halves(Slice{k, k + 64}) + 1).to(float32)); };
  Tensor rebound = vector_of({5, 6});
  const Tensor unpadded = pad(rebound, {0, 0});
  rebound = slice_assign(rebound, {Slice{}}, 0);
  eval(rebound);
  expect_rows({
      {pad(1 / x, {1, 1}), {0, 0.5, 0.25, 0}},
      {pad(exp(x * 0), {1, 0}), {0, 1, 1}},
      {pad(vector_of({4}), {1, 2}), {0, 4, 0, 0}},
      {pad(flatten(counting({2, 2, 2}) * 2 + 1, 1), {0, -3}), {1, 9}},
      {unpadded + 1, {6, 7}},
      {vector_of({1, 4, 9, 16, 25})(Slice{.step = -2}) * 3 + 1, {76, 28, 4}},
      {abs(unfold(arange(-3.0, 1.0) * 3, 0, 2, 1)), {9, 6, 6, 3, 3, 0}},
      {stack({offset_sum(1), offset_sum(2), offset_sum(3)}), {2144, 2208, 2272}},
  });
}

TEST(Cases, UpdatesOfTheirOwnOperands) {
  Tensor turned = counting({2, 2});
  turned = slice_assign(turned, {ellipsis}, transpose(turned) + 10);
  Tensor shifted = ints({1, 2, 3, 4});
  shifted = slice_assign(shifted, {Slice{2}}, shifted(Slice{1, 3}));
  Tensor doubled = vector_of({3, 5});
  const Tensor thrice = ints({1, 1, 1});
  doubled = scatter(doubled, 0, thrice, doubled(thrice) * 2);
  expect_rows({{turned, {10, 12, 11, 13}}, {shifted, {1, 2, 2, 3}}, {doubled, {3, 10}}});
}

TEST(Cases, LargeUpdatesOfTheirOwnOperands) {
  constexpr int kSide = 2048;
  const Tensor each = reshape(arange(kSide * kSide, {.dtype = int32}), {kSide, kSide});
  Tensor x = stored(each + 0);
  x = transpose(x) + 10;
  eval(x);
  EXPECT_TRUE(equal(x, transpose(each) + 10));

  x = stored(flatten(each) + 0);
  x = slice_assign(x, {Slice{1}}, x(Slice{0, -1}));
  eval(x);
  EXPECT_TRUE(equal(x, relu(flatten(each) - 1)));
}

TEST(Cases, AlgebraNanAndConstants) {
  const Tensor a = vector_of({kNan, 2});
  const Tensor negative_zero = vector_of({-0.0});
  const Tensor huge = vector_of({1e25});
  const Tensor x = vector_of({-1, 2});
  expect_rows({
      {maximum(a, flip(a, 0)), {kNan, kNan}},
      {clamp_min(a, 3), {kNan, 3}},
      {vector_of({kInf, kNan, -3}) * 0, {kNan, kNan, -0.0}},
      {1 / (negative_zero + 0), {kInf}},
      {1 / negative_zero, {-kInf}},
      {sqrt(huge * huge), {kInf}},
      {vector_of({1}) * (2.0 / 3), {0.666666687F}},
      {where(x < 0, -kInf, x), {-kInf, 2}},
      {where(x < 0, kNan, x), {kNan, 2}},
      {floor_divide(vector_of({2}), vector_of({0.2})), {9}},
      {floor(vector_of({2}) / vector_of({0.2})), {10}},
  });
  // The oracle lets library math miss an infinity or a zero by an ulp.
  EXPECT_EQ(values_of(log(exp(vector_of({120, -120})))), (Values{kInf, -kInf}));
  EXPECT_TRUE(all(isnan(softmax(reshape(vector_of({2, -2}), {2, 1}) * 3e38, 1))).item<bool>());
}

TEST(Cases, Integers) {
  const Tensor n = counting({4}, int64) * 3 - 5;
  const Tensor byte = vector_of({90}, uint8);
  expect_rows({
      {n / 3, {-1, 0, 0, 1}},
      {floor_divide(n, 3), {-2, -1, 0, 1}},
      {remainder(n, 3), {1, 1, 1, 1}},
      {ints({9}) % ints({0}), {0}},
      {ints({7, -7}) << ints({32, 32}), {0, 0}},
      {ints({7, -7}) >> ints({32, 32}), {0, -1}},
      {(byte * 3).to(int32), {14}},
      {sum(-abs(byte)), {166}},
      {full({1}, kInf).to(int32), {2147483647}},
  });
}

TEST(Cases, LowPrecisionLossesAndActivations) {
  const Tensor x = vector_of({259, 70000});
  const Tensor half = vector_of({2048}, float16);
  const Tensor near_bound = vector_of({0.9}, bfloat16);
  const auto limited = [](const Tensor& a) { return hardtanh(a, -0.9, 0.9); };
  const auto absolute = [](const Tensor& a) {
    return smooth_l1_loss(a, ones({3}), {.beta = 0, .reduction = Reduction::sum});
  };
  expect_rows({
      {x.to(bfloat16).to(float32), {260, 70144}},
      {x.to(float16).to(float32), {259, kInf}},
      {half + 1 - half, {0}},
      {(half.to(float32) + 1 - half.to(float32)).to(float16), {1}},
      {sum(ones({1024}, {bfloat16})), {1024}},
      {cumsum(ones({3000}, {float16}), 0)(-1), {3000}},
      {mean(full({8}, 60000, {float16})), {60000}},
      {slope(limited, near_bound), {1}},
      {slope(limited, repeat(near_bound, {128})), Values(128, 1)},
      {slope([](const Tensor& a) { return hardswish(a); }, vector_of({-3, 3})), {0, 1}},
      {slope(absolute, vector_of({0, 1, 2})), {-1, 0, 1}},
  });
}

TEST(Cases, ReductionsScansAndRandom) {
  expect_rows({
      {argmax(vector_of({7, kNan, 8, kNan})), {1}},
      {argmax(vector_of({2, 6, 6})), {1}},
      {var(zeros({2, 0}), 1), {kNan, kNan}},
      {mean(zeros({2, 0}), 1), {kNan, kNan}},
      {mean(tensor(3.0), -1), {3}},
      {cumsum(tensor(3.0), 0), {3}},
  });
  const auto [y, dx] =
      vjp([](const Tensor& x) { return dropout(x, 0.25); }, ones({999}), ones({999}));
  EXPECT_TRUE(equal(y, dx));

  manual_seed(1);
  const Tensor mask = reshape(dropout(transpose(ones({400, 400}))), {-1, 4});
  const Tensor is_uniform = all(mask == mask(Slice{}, Slice{0, 1}), 1);
  EXPECT_NEAR(mean(is_uniform).item<double>(), 0.125, 0.01);  // Six standard deviations.
}

TEST(Cases, LimitsAndBlowUps) {
  const Tensor wide = expand(counting({3, 1}, int8), {3, 1 << 30});
  EXPECT_EQ(wide.numel(), 3221225472);
  EXPECT_EQ(wide(2, -1).item<int>(), 2);
  EXPECT_EQ(flatten(wide)((int64_t{1} << 31) + 5).item<int>(), 2);
  EXPECT_EQ(sum(stored(transpose(stored(ones({70000, 2}))) + 1)).item<double>(), 280000);

  Tensor products = zeros({20000}, {float16});
  for (int k = 0; k < 12; k += 2) {
    products +=
        stored(full({20000}, k / 4.0, {float16})) * stored(full({20000}, (k + 1) / 4.0, {float16}));
  }
  EXPECT_TRUE(all(products == 15.625).item<bool>());

  const Tensor cube = counting(Shape(std::vector<int64_t>(12, 2)));
  const Tensor mixed = cube + permute(cube, {11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0});
  EXPECT_EQ(values_of(flatten(stored(mixed))(Slice{0, 3})), (Values{0, 2049, 1026}));
}

TEST(Cases, DeepAndWideGraphs) {
  const auto deep = [](Tensor y) {
    for (int i = 0; i < 100000; ++i) y += 1;
    return y;
  };
  EXPECT_EQ(slope(deep, ones({1})).item<double>(), 1);

  std::vector<Tensor> pieces;
  pieces.reserve(8000);
  for (int k = 0; k < 8000; ++k) pieces.push_back(tensor({k}));
  EXPECT_EQ(sum(stack(pieces)).item<int64_t>(), 31996000);
}

TEST(Cases, ProductsAndTopk) {
  const Tensor column = reshape(vector_of({1, 2}), {2, 1});
  const Tensor x = counting({4});
  expect_rows({
      {matmul(counting({2, 2}) + 1, eye(2)) + column * 10, {11, 12, 23, 24}},
      {matmul(ones({1, 3}), ones({3, 2})) + matmul(column, ones({1, 2})), {4, 4, 5, 5}},
      {sum(abs(x(Slice{}, newaxis) - x), 1), {6, 4, 4, 6}},
      {topk(vector_of({kNan, 4, 6}), 2).values, {kNan, 6}},
      {topk(vector_of({4, 6, kNan}), 2).values, {kNan, 6}},
  });
}

TEST(Cases, ABroadcastThatIsReducedIsNeverStored) {
  constexpr int kCount = 4096;
  const Tensor x = counting({kCount});
  reset_peak_bytes();
  const int64_t before = stats().bytes_in_use;
  EXPECT_EQ(stored(sum(abs(x(Slice{}, newaxis) - x), 1))(0).item<int>(), kCount * (kCount - 1) / 2);
  EXPECT_LT(stats().peak_bytes - before, 64 * kCount);
}

}  // namespace
}  // namespace lazyfuse::testing
