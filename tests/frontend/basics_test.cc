// The handle, creation, printing, random numbers, errors, and mistakes that must not compile.
#include <cmath>
#include <list>
#include <sstream>

#include "tests/support/expect.h"
#include "tests/support/oracle.h"

namespace lazyfuse::testing {
namespace {

// Each mistake is beside the form that it is mistaken for, to show that the concept can hold.
template <class T>
concept AssignsToIndexed = requires(T x) { x(0) = x; };
template <class T>
concept Assigns = requires(T x) { x = x(0); };
template <class T>
concept SumsWithOptionsAsDims = requires(T x) { sum(x, {.keepdim = true}); };
template <class T>
concept SumsWithOptions = requires(T x) { sum(x, {}, {.keepdim = true}); };
template <class Dim>
concept SumsOver = requires(Tensor x, Dim dim) { sum(x, dim); };
template <class I>
concept IndexesWith = requires(Tensor x, I index) { x(index); };
template <class T>
concept SlicesWithPair = requires(T x) { slice(x, {{1, 3}}); };
template <class T>
concept SlicesWithSlice = requires(T x) { slice(x, {Slice{1, 3}}); };
template <class Extent>
concept MakesShape = requires(Extent n) { zeros({n, n}); };
static_assert(!AssignsToIndexed<Tensor> && Assigns<Tensor>);
static_assert(!SumsWithOptionsAsDims<Tensor> && SumsWithOptions<Tensor>);
static_assert(!SumsOver<double> && !SumsOver<bool> && SumsOver<int> && SumsOver<std::vector<int>>);
static_assert(!IndexesWith<bool> && !IndexesWith<double> && IndexesWith<size_t>);
static_assert(!SlicesWithPair<Tensor> && SlicesWithSlice<Tensor>);
static_assert(!MakesShape<float> && !MakesShape<bool> && MakesShape<size_t>);

std::string text(const Tensor& x) { return (std::ostringstream() << x).str(); }

TEST(Tensor, DescribesItself) {
  const Tensor x = zeros({2, 3}, {.dtype = int16});
  EXPECT_EQ(x.shape(), (Shape{2, 3}));
  EXPECT_EQ(x.ndim(), 2);
  EXPECT_EQ(x.numel(), 6);
  EXPECT_EQ(x.dtype(), int16);
  EXPECT_EQ(x.device(), default_device());
}

TEST(Tensor, AnEmptyHandleThrows) {
  const Tensor none;
  EXPECT_FALSE(none.defined());
  EXPECT_REFUSED(none.shape(), "empty handle");
  EXPECT_REFUSED(none.item<float>(), "empty handle");
  EXPECT_REFUSED(none + 1, "operator+: a tensor is an empty handle");
  EXPECT_REFUSED(cat({ones({1}), none}), "cat: a tensor is an empty handle");
}

TEST(Tensor, ReadsConvertAsToDoes) {
  const Tensor x = vector_of({-2.9, 0, 300, kNan});
  EXPECT_EQ(x.to_vector<int8_t>(), (std::vector<int8_t>{-2, 0, 127, 0}));
  EXPECT_EQ(x.to_vector<bool>(), (std::vector<bool>{true, false, true, true}));
  EXPECT_EQ(tensor({{258}}).item<uint8_t>(), 2);
  EXPECT_EQ(vector_of({0.5}, bfloat16).item<long double>(), 0.5L);
  EXPECT_TRUE(zeros({3, 0}).to_vector<float>().empty());
  EXPECT_REFUSED(x.item<float>(), "item: needs one element, but the shape is [4]");
}

TEST(Tensor, Prints) {
  EXPECT_EQ(text(tensor(2.5)), "2.5 float32[]");
  EXPECT_EQ(text(tensor({true, false})), "[true, false] bool[2]");
  EXPECT_EQ(text(tensor({{1, 2}, {3, 4}})), "[[1, 2],\n [3, 4]] int64[2, 2]");
  EXPECT_EQ(text(zeros({2, 0})), "[] float32[2, 0]");
  EXPECT_EQ(text(arange(int64_t{1} << 40)),
            "[0, 1, 2, ..., 1099511627773, 1099511627774, 1099511627775] int64[1099511627776]");
}

TEST(Tensor, AnErrorNamesTheOpTheShapesAndTheCallersLine) {
  const Tensor a = zeros({2, 3});
  const Tensor b = zeros({4});
  const auto here = [](int line) { return " (at " __FILE__ ":" + std::to_string(line) + ")"; };
  const std::string clash = ": shapes [2, 3] and [4] do not broadcast";
  EXPECT_REFUSED(a + b, "operator+" + clash + here(__LINE__));
  EXPECT_REFUSED(huber_loss(a, b), "huber_loss" + clash + here(__LINE__));
  EXPECT_REFUSED(a(0, 0, 0), "slice: 3 indices are too many for shape [2, 3]" + here(__LINE__));
  EXPECT_REFUSED(sum(a, 2), "sum: dim 2 is out of range for shape [2, 3]" + here(__LINE__));
  Tensor c = a;
  EXPECT_REFUSED(c *= b, "operator*" + clash + here(__LINE__));
}

TEST(Tensor, CopiesBetweenDevicesAndDifferentiatesTheCopy) {
  if (cuda_device_count() == 0) {
    EXPECT_THROW((void)ones({2}).to(Device::cuda()), DeviceError);
    EXPECT_THROW((void)ones({2}, {.device = Device::cuda()}), DeviceError);
    GTEST_SKIP() << "There is no GPU to copy to";
  }
  const Tensor x = tensor({1.0, 2.0}, {.device = Device::cpu()});
  const Tensor dx = slope([](const Tensor& v) { return square(v.to(Device::cuda())); }, x);
  EXPECT_EQ(dx.device(), Device::cpu());
  EXPECT_EQ(values_of(dx), (Values{2, 4}));
  EXPECT_REFUSED(x + x.to(Device::cuda()), "on both cpu and cuda:0");
}

TEST(Creation, DefaultsToTheKindOfItsValues) {
  EXPECT_EQ(tensor({1.5}).dtype(), float32);
  EXPECT_EQ(tensor({1}).dtype(), int64);
  EXPECT_EQ(tensor(true).dtype(), bool_);
  EXPECT_EQ(full({2}, 3U).dtype(), int64);
  EXPECT_EQ(arange(3).dtype(), int64);
  EXPECT_EQ(arange(0, 3, 0.5).dtype(), float32);
  EXPECT_EQ(from_data(std::vector<uint16_t>{1}, {1}).dtype(), uint16);
  EXPECT_EQ(from_data(std::vector<bool>{true}, {}).dtype(), bool_);
  EXPECT_EQ(from_data(std::list<double>{1, 2}, {2, 1}).dtype(), float64);
}

TEST(Creation, WorksInEveryDtype) {
  for (const DType dtype : kAllDtypes) {
    SCOPED_TRACE(dtype);
    const TensorOptions as{.dtype = dtype};
    const double two = dtype == bool_ ? 1 : 2;
    const Tensor like = counting({4}, dtype);
    const std::vector<Row> rows{
        {zeros({4}, as), {0, 0, 0, 0}},
        {ones_like(like), {1, 1, 1, 1}},
        {full_like(like, 2), {two, two, two, two}},
        {arange(4, as), {0, 1, two, rounded(3, dtype)}},
        {eye(2, as), {1, 0, 0, 1}},
        {tensor({{0, 1}, {2, 0}}, as), {0, 1, two, 0}},
    };
    for (const Row& row : rows) EXPECT_EQ(row.actual.dtype(), dtype);
    expect_rows(rows);
  }
}

TEST(Creation, CountsAndSpaces) {
  expect_rows({
      {arange(5, -2, -3), {5, 2, -1}},
      {arange(2, 2), {}},
      {arange(1, 2, 0.25), {1, 1.25, 1.5, 1.75}},
      {arange(255, -1, -85, {.dtype = uint8}), {255, 170, 85, 0}},
      {arange(-100, 128, 200, {.dtype = int8}), {-100, 100}},
      {linspace(0.1, 0.7, 4, {.dtype = float64}), {0.1, 0.3, 0.5, 0.7}, 1e-15},
      {linspace(0.1, 0.7, 7, {.dtype = float64})(-1), {0.7}},
      {linspace(3, 9, 1), {3}},
      {linspace(3, 9, 0), {}},
      {full({2}, -kInf, {.dtype = float16}), {-kInf, -kInf}},
  });
  EXPECT_EQ(tensor(UINT64_MAX, {.dtype = uint64}).item<uint64_t>(), UINT64_MAX);
  EXPECT_EQ(arange(INT64_MAX - 2, INT64_MAX).to_vector<int64_t>(),
            (std::vector<int64_t>{INT64_MAX - 2, INT64_MAX - 1}));
}

TEST(Creation, SpacesIntegersExactly) {
  for (const int64_t steps : {23, 50, 99}) {
    for (const int64_t stop : {30, -30, 98, 1'000'000'007}) {
      std::vector<int64_t> expected(steps);
      for (int64_t i = 0; i < steps; ++i) expected[i] = i * stop / (steps - 1);
      EXPECT_EQ(linspace(0, stop, steps, {.dtype = int64}).to_vector<int64_t>(), expected);
    }
  }
}

TEST(Creation, RefusesWhatNoTensorCanBe) {
  EXPECT_REFUSED(zeros({2, -1}), "zeros: shape [2, -1] has a negative extent");
  EXPECT_REFUSED(ones({INT64_MAX, INT64_MAX}), "too large");
  EXPECT_REFUSED(ones({0, int64_t{1} << 32, int64_t{1} << 32}), "too large");
  EXPECT_REFUSED(empty(Shape(std::vector<int>(33, 1))), "more than 32 dims");
  EXPECT_REFUSED(full({1}, 256, {.dtype = uint8}), "full: 256 does not fit uint8");
  EXPECT_REFUSED(tensor({-1}, {.dtype = uint64}), "-1 does not fit uint64");
  EXPECT_REFUSED(tensor({{1, 2}, {3}}), "rows have both 2 and 1 elements");
  EXPECT_REFUSED(from_data(Values{1, 2}, {3}), "needs 3 elements, but the data has 2");
  EXPECT_REFUSED(arange(0, 1, 0), "steps of 0 do not lead from 0 to 1");
  EXPECT_REFUSED(arange(3, 1), "do not lead");
  EXPECT_REFUSED(arange(kNan), "do not lead");
  EXPECT_REFUSED(arange(0, 1, 1e-300), "too long");
  EXPECT_REFUSED(arange(INT64_MIN, UINT64_MAX), "too long");
  EXPECT_REFUSED(arange(257, {.dtype = uint8}), "does not fit uint8");
  EXPECT_REFUSED(linspace(0, 1, -1), "negative");
}

// Word `i % 4` at the counter `offset + i / 4`, as a float32 in [0, 1).
Values uniform_words(uint64_t seed, uint64_t offset, int count) {
  const auto low = [](uint64_t word) { return static_cast<uint32_t>(word); };
  Values values;
  for (int i = 0; i < count; ++i) {
    const uint64_t counter = offset + i / 4;
    const auto words =
        philox({low(counter), low(counter >> 32), 0, 0}, {low(seed), low(seed >> 32)});
    values.push_back(std::ldexp(words[i % 4] >> 8, -24));
  }
  return values;
}

TEST(Random, FollowsPhilox) {
  // The algorithm's published answer for a key and a counter of 0.
  Generator zero(0);
  expect_rows(
      {{rand({4}, {.generator = &zero}) * 0x1p24, {0x6627e8, 0xe169c5, 0xbc57ac, 0x9b00db}}});

  constexpr uint64_t kSeed = 0x299f31d0a4093822;
  constexpr uint64_t kOffset = 0xffffffff;  // The counter carries into its second word.
  Generator generator(1);
  generator.load_state(tensor({kSeed, kOffset}, {.dtype = uint64}));
  const Tensor first = rand({3, 3}, {.generator = &generator});
  const Tensor second = rand({5}, {.generator = &generator});
  EXPECT_EQ(generator.state().to_vector<uint64_t>(), (std::vector<uint64_t>{kSeed, kOffset + 5}));
  expect_rows({{second, uniform_words(kSeed, kOffset + 3, 5)}});
  expect_rows({{first, uniform_words(kSeed, kOffset, 9)}});

  manual_seed(7);
  expect_rows({{rand({5}), uniform_words(7, 0, 5)}});
}

TEST(Random, HasTheRightMoments) {
  constexpr int kCount = 20000;
  const double tolerance = 4 / std::sqrt(kCount);  // Four standard errors, for a variance of 1.
  manual_seed(1);
  for (const DType dtype : kFloatDtypes) {
    SCOPED_TRACE(dtype);
    const Tensor u = rand({kCount}, {.dtype = dtype}).to(float64);
    const Tensor n = randn({kCount}, {.dtype = dtype}).to(float64);
    expect_rows({
        {mean(u), {0.5}, tolerance * std::sqrt(1.0 / 12) + epsilon(dtype) / 4},
        {all((u >= 0) & (u < 1)), {1}},
        {mean(n), {0}, tolerance},
        {mean(square(n)), {1}, tolerance * std::sqrt(2)},
        {mean(abs(n) < 1), {0.6827}, tolerance / 2},
    });
  }
  const Tensor dice = randint(-2, 4, {kCount}, {.dtype = int8});
  expect_rows({
      {mean(dice(Slice{}, newaxis) == arange(-2, 4), 0), Values(6, 1.0 / 6), tolerance / 2},
      {amax(randint(0, 256, {kCount}, {.dtype = uint8})), {255}},
      {mean(randint(INT64_MIN, uint64_t{1} << 63, {kCount}) < 0), {0.5}, tolerance / 2},
      {mean(bernoulli(full({kCount}, 0.3), {.dtype = uint8})), {0.3}, tolerance / 2},
      {bernoulli(vector_of({0, 1})), {0, 1}},
      {mean(dropout(ones({kCount}), 0.25) == 0), {0.25}, tolerance / 2},
  });
}

TEST(Random, IntegersAsFloatsStayInTheirRange) {
  const std::vector<std::tuple<int64_t, int64_t, DType, double, double>> table{
      {0, 512, bfloat16, 0, 510},
      {0, 4096, float16, 0, 4094},
      {-515, -256, bfloat16, -512, -258},
      {257, 261, bfloat16, 258, 260},
      {(1 << 25) - 8, 1 << 25, float32, (1 << 25) - 8, (1 << 25) - 2},
      {INT64_MAX - 1023, INT64_MAX, float64, 0x1p63 - 1024, 0x1p63 - 1024}};
  for (const auto& [low, high, dtype, least, most] : table) {
    const Tensor x = randint(low, high, {1 << 17}, {.dtype = dtype});
    EXPECT_EQ(values_of(stack({amin(x), amax(x)})), (Values{least, most})) << dtype;
  }
  const Tensor x = randint(256, 264, {1 << 17}, {.dtype = bfloat16});
  EXPECT_NEAR(mean(x == 258).item<double>(), 0.25, 0.01);
  EXPECT_REFUSED(randint(257, 258, {1}, {.dtype = bfloat16}), "does not fit bfloat16");
  EXPECT_REFUSED(randint(0, 100000, {1}, {.dtype = float16}), "does not fit float16");
}

TEST(Random, IntegersOfAWideRangeAreUniform) {
  const Tensor x = randint(0, int64_t{3} << 61, {1 << 18});
  for (const int rest : {0, 1, 2}) EXPECT_NEAR(mean(x % 3 == rest).item<double>(), 1.0 / 3, 0.005);
}

TEST(Random, DropoutUsesOneMaskForValueAndGradient) {
  const Tensor x = vector_of(Values(99, 1));
  const auto [y, dx] = vjp([](const Tensor& v) { return dropout(v, 0.75); }, x, x);
  const Values value = values_of(y);  // Apart, so that the gradient computes the mask again.
  EXPECT_EQ(std::ranges::max(value), 4);
  expect_rows({{dx, value}, {dropout(x, 0), Values(99, 1)}, {dropout(x, 1), Values(99, 0)}});
}

TEST(Random, RefusesBadArgumentsWithoutDrawing) {
  Generator generator(3);
  EXPECT_REFUSED(rand({2}, {.dtype = int32, .generator = &generator}), "needs a float dtype");
  EXPECT_REFUSED(randn({-2}, {.generator = &generator}), "negative");
  EXPECT_REFUSED(randint(3, 3, {2}, {.generator = &generator}), "low < high");
  EXPECT_REFUSED(randint(0, 2.5, {2}, {.generator = &generator}), "needs integers");
  EXPECT_REFUSED(randint(0, 257, {2}, {.dtype = uint8, .generator = &generator}), "fit uint8");
  EXPECT_REFUSED(dropout(ones({2}), kNan, {.generator = &generator}), "p must be in [0, 1]");
  EXPECT_REFUSED(generator.load_state(tensor({1, 2})), "needs uint64[2], not int64[2]");
  EXPECT_EQ(generator.state().to_vector<uint64_t>(), (std::vector<uint64_t>{3, 0}));
}

}  // namespace
}  // namespace lazyfuse::testing
