// Gathers and scatters: their values, each schedule, and their derivatives.
#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "tests/support/check.h"
#include "tests/support/inputs.h"

namespace lazyfuse::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Numbers = std::vector<double>;
using X = const Tensor&;

constexpr Combine kCombines[] = {Combine::assign, Combine::add, Combine::mul, Combine::min,
                                 Combine::max};

struct Known {
  Tensor actual;
  Shape shape;
  Numbers values;
};

void expect_known(const std::vector<Known>& rows) {
  Tensors all;
  for (const Known& row : rows) all.push_back(row.actual);
  expect_correct(all);
  for (size_t i = 0; i < rows.size(); ++i) {
    EXPECT_EQ(rows[i].actual.shape(), rows[i].shape) << "row " << i;
    EXPECT_EQ(rows[i].actual.to_vector<double>(), rows[i].values) << "row " << i;
  }
}

Tensor grid() { return stored(reshape(arange(12), {3, 4}).to(float32)); }

TEST(Indexing, Gathers) {
  const Tensor x = grid();
  const Tensor rows = tensor({2, -3});
  expect_known({
      {gather(x, 1, tensor({{3, -4}, {1, 1}})), {2, 2}, {3, 0, 5, 5}},
      {gather(x, -2, tensor({{2, 0, 1}})), {1, 3}, {8, 1, 6}},
      {gather(tensor(7), 0, tensor(-1)), {}, {7}},
      {index_select(x, 1, rows), {3, 2}, {2, 1, 6, 5, 10, 9}},
      {index_select(x, 0, tensor(1)), {1, 4}, {4, 5, 6, 7}},
      {index_select(x, 0, rows(Slice{0, 0})), {0, 4}, {}},
      {gather_nd(x, tensor({{2, 1}, {0, -1}})), {2}, {9, 3}},
      {gather_nd(x, tensor({{1}})), {1, 4}, {4, 5, 6, 7}},
      {gather_nd(rows, zeros({2, 0}, {.dtype = int32})), {2, 2}, {2, -3, 2, -3}},
      {embedding(reshape(rows, {2, 1}), x), {2, 1, 4}, {8, 9, 10, 11, 0, 1, 2, 3}},
      {one_hot(tensor({2, 0}), 3), {2, 3}, {0, 0, 1, 1, 0, 0}},
      {x(rows, Slice{1, {}, 2}), {2, 2}, {9, 11, 1, 3}},
      {x(1, newaxis, rows), {1, 2}, {6, 5}},
      {x(ellipsis, tensor(-1)), {3}, {3, 7, 11}},
      {slice(x > 5, {Slice{1}, rows}), {2, 2}, {1, 0, 1, 1}},
  });
}

TEST(Indexing, IndicesOfEveryIntegerDtype) {
  const Tensor x = stored(arange(300));
  std::vector<Known> rows;
  for (const DType dtype : {int8, int16, int32, int64}) {
    rows.push_back({x(stored(tensor({127, -128}).to(dtype))), {2}, {127, 172}});
  }
  for (const DType dtype : {uint8, uint16, uint32, uint64}) {
    rows.push_back({x(stored(tensor({255, 0}).to(dtype))), {2}, {255, 0}});
  }
  expect_known(rows);
}

TEST(Indexing, Scatters) {
  const Tensor x = stored(tensor({{1, 2, 3}, {4, 5, 6}}));
  const Tensor index = stored(tensor({{2, 0, -1}}));
  const Tensor values = stored(tensor({{7, -8, 2, 100}}));
  const Tensor pairs = stored(tensor({{1, 2}, {0, 0}, {-1, -1}}));
  expect_known({
      {scatter(x, 1, index, values), {2, 3}, {-8, 2, 2, 4, 5, 6}},
      {scatter_add(x, 1, index, values), {2, 3}, {-7, 2, 12, 4, 5, 6}},
      {scatter(x, 1, index, values, Combine::mul), {2, 3}, {-8, 2, 42, 4, 5, 6}},
      {scatter(x, 1, index, values, Combine::min), {2, 3}, {-8, 2, 2, 4, 5, 6}},
      {scatter(x, 1, index, values, Combine::max), {2, 3}, {1, 2, 7, 4, 5, 6}},
      {scatter_add(x, 0, tensor({{1}, {1}}), 10), {2, 3}, {1, 2, 3, 24, 5, 6}},
      {scatter_add(x, 1, index(Slice{}, Slice{0, 0}), 1), {2, 3}, {1, 2, 3, 4, 5, 6}},
      {scatter(tensor(1), 0, tensor(0), 5), {}, {5}},
      {index_add(x, 0, tensor({1, 1}), x), {2, 3}, {1, 2, 3, 9, 12, 15}},
      {scatter_nd(x, pairs, tensor({7, 8, 9})), {2, 3}, {8, 2, 3, 4, 5, 9}},
      {scatter_nd(x, tensor({{1}, {1}}), x, Combine::mul), {2, 3}, {1, 2, 3, 16, 50, 108}},
      {slice_assign(x, {1, index(0)}, tensor({7, 8, 9})), {2, 3}, {1, 2, 3, 8, 5, 9}},
      {slice_assign(x, {tensor(1), Slice{{}, {}, -2}}, 0), {2, 3}, {1, 2, 3, 0, 5, 0}},
  });
}

// Fusing compilers have got these wrong by updating in place.
TEST(Indexing, UpdatesReadTheOldValues) {
  const auto fresh = [](const Numbers& values) { return stored(from_data(values, {2, 2})); };
  Tensor transposed = fresh({0, 1, 2, 3});
  transposed = slice_assign(transposed, {ellipsis}, transpose(transposed) + 10);
  Tensor shifted = stored(tensor({1, 2, 3, 4}));
  shifted = slice_assign(shifted, {Slice{2}}, shifted(Slice{1, 3}));
  Tensor doubled = stored(tensor({3.0, 5.0}));
  const Tensor thrice = tensor({1, 1, 1});
  doubled = slice_assign(doubled, {thrice}, doubled(thrice) * 2);
  const Tensor made = fresh({0, 1, 2, 3}) + 1;
  expect_known({
      {transposed, {2, 2}, {10, 12, 11, 13}},
      {shifted, {4}, {1, 2, 2, 3}},
      {doubled, {2}, {3, 10}},
      {index_add(made, 0, tensor({1, 0}), made), {2, 2}, {4, 6, 4, 6}},
  });
}

TEST(Indexing, ScattersOfEveryDtypeAndCombine) {
  const Tensor index = choices({23}, 6, int32);
  Tensors results;
  for (const DType dtype : {bool_, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
                            float16, bfloat16, float32, float64}) {
    // Negative numbers reach the top of an unsigned dtype.
    const Tensor x = stored((choices({7}, 5) - 2).to(dtype));
    const Tensor values = stored((choices({23}, 7) - 3).to(dtype));
    for (const Combine combine : kCombines) {
      results.push_back(scatter(x, 0, index, values, combine));
      EXPECT_EQ(results.back().dtype(), dtype);
    }
  }
  expect_correct(results);
}

TEST(Indexing, ANanOrANegativeZeroStaysInItsBin) {
  const double nan = std::numeric_limits<double>::quiet_NaN();
  const Tensor index = stored(arange(200) / 70).to(int32);
  const Tensor values = stored(slice_assign(ones({200}), {69}, nan));
  const Tensor x = stored(full({4}, -0.0));
  const Tensors results{scatter_add(x, 0, index, values),
                        scatter(x, 0, index, values, Combine::max)};
  expect_correct(results);
  using ::testing::IsNan;
  EXPECT_THAT(results[0].to_vector<float>(), ::testing::ElementsAre(IsNan(), 70, 60, 0));
  EXPECT_THAT(results[1].to_vector<float>(), ::testing::ElementsAre(IsNan(), 1, 1, 0));
  EXPECT_TRUE(std::signbit(results[0].to_vector<float>()[3]));
}

TEST(Indexing, EachGatherSchedule) {
  const Tensor table = normals({50, 36}, bfloat16);
  const Tensor x = normals({37, 50});
  expect_correct({
      embedding(choices({5, 7}, 50), table) * 2,
      embedding(choices({9}, 37), x + 1),
      gather(pad(x, {2, 2}, PadMode::reflect), 1, choices({37, 64}, 54, int32)),
      sum(gather(x, 0, choices({11, 50}, 37, uint8)), 0),
      x(choices({4}, 37)(choices({20}, 4))),
      slice_assign(x, {Slice{30, 2, -3}, Slice{5, 45}}, normals({40})),
  });
}

TEST(Indexing, EachScatterSchedule) {
  const auto integers = [](const Shape& shape) { return choices(shape, 1000, int32) - 500; };
  const Tensor many = choices({140003}, 90, int16);
  const Tensor rows = choices({150}, 9);
  // Bins of a block's own, then atomics on the result.
  expect_correct({scatter_add(integers({90}), 0, many, integers({140003}))});
  expect_correct(
      {scatter(integers({3, 5}), 1, choices({3, 5555}, 5), integers({3, 5555}), Combine::min),
       index_add(integers({2, 900, 17}), 1, rows, integers({2, 150, 17}))});
  // Sorted: whole rows, runs of every length, lines of their own, and a middle dim.
  const Tensor skewed = (square(choices({1500}, 100)) * choices({1500}, 3) / 1999).to(int32);
  expect_correct({
      index_add(normals({9, 36}), 0, rows, normals({150, 36})),
      scatter_add(normals({12}), 0, skewed, normals({1500})),
      scatter_add(normals({5, 7}), 1, choices({5, 70}, 7), normals({5, 70})),
      scatter_add(normals({2, 4, 3}), 1, choices({2, 9, 3}, 4), normals({2, 9, 3})),
      scatter_nd(normals({9, 40}), reshape(rows, {150, 1}), normals({150, 40})),
  });
}

TEST(Indexing, RandomScattersAndTheirGathers) {
  std::mt19937 engine(5);  // NOLINT(bugprone-random-generator-seed)
  const auto one_of = [&](const Shape& some) {
    return some[static_cast<int>(engine() % some.size())];
  };
  for (int round = 0; round < 24; ++round) {
    const Shape whole{one_of({1, 2, 5}), one_of({1, 3, 40}), one_of({1, 3, 4, 18, 32})};
    const int dim = static_cast<int>(one_of({0, 1, 2}));
    Shape shape = whole;
    shape[dim] = one_of({1, 2, 16, 67});
    Shape distinct = shape;
    for (int other = 0; other < 3; ++other) distinct[other] = one_of({1, shape[other]});
    SCOPED_TRACE(::testing::Message() << whole << " " << dim << " " << shape << " " << distinct);

    const DType dtype = round % 2 == 0 ? float32 : int64;
    const Tensor index = expand(choices(distinct, 2 * whole[dim], int8) - whole[dim], shape);
    const Tensor values = (choices(shape, 3) - 1).to(dtype);
    const Tensor result =
        scatter(choices(whole, 9, dtype), dim, index, values, kCombines[round % 5]);
    expect_correct({result, gather(result, dim, index) + values});
  }
}

TEST(Indexing, AnEmbeddingsGradientSortsOnlyItsIndices) {
  const Tensor tokens = choices({4, 16}, 1000);
  const Tensors results =
      with_vjp([&](const Tensors& a) { return embedding(tokens, a[0]); }, {normals({1000, 64})});
  const Report report = explain(results, {.target = "sm_90"});
  EXPECT_THAT(report.text(), ::testing::ContainsRegex("argsort[^\n]*\\[1, 64, 1\\]"));
  EXPECT_THAT(report.ptx(), HasSubstr("ld.global.nc.v4"));
}

TEST(Indexing, FloatScattersRepeatAndAreAccurate) {
  const int64_t count = default_device().is_cuda() ? 1 << 24 : 1 << 17;
  const Tensor index = choices({count}, 1000, int32);
  const Tensor values = normals({count});
  const auto run = [&] { return scatter_add(zeros({1000}), 0, index, values).to_vector<float>(); };
  const std::vector<float> first = run();
  for (int again = 1; again < 20; ++again) ASSERT_EQ(run(), first);

  Numbers exact(1000);
  const std::vector<int32_t> bins = index.to_vector<int32_t>();
  const std::vector<float> terms = values.to_vector<float>();
  for (int64_t i = 0; i < count; ++i) exact[bins[i]] += terms[i];
  for (size_t bin = 0; bin < exact.size(); ++bin) EXPECT_NEAR(first[bin], exact[bin], 2e-3);
}

TEST(Indexing, ABinOfManyFloatsIsAsAccurateAsTheirSum) {
  // One bin, more bins than values, and rows that go in vectors.
  for (const auto& [count, bins, width] :
       {std::tuple{10'000'000, 1, 1}, {100'000, 1'000'000, 1}, {100'000, 3, 32}}) {
    const Tensor index = zeros({count}, {.dtype = int32});
    const Tensor total = index_add(zeros({bins, width}), 0, index, full({count, width}, 0.1));
    EXPECT_NEAR(total(0, -1).item<double>(), 0.1 * count, 3e-8 * count) << count;
    const Tensor wide = index_add(zeros({bins, width}, {.dtype = float64}), 0, index,
                                  full({}, 0.1, {.dtype = float64}));
    EXPECT_NEAR(wide(0, -1).item<double>(), 0.1 * count, 1e-16 * count) << count;
  }
  const Tensor with_infinity = slice_assign(ones({20}), {3}, INFINITY);
  EXPECT_EQ(index_add(zeros({1}), 0, zeros({20}, {.dtype = int32}), with_infinity).item<float>(),
            INFINITY);
}

// Compares the gradient of `f`, a number, with its central differences.
void expect_gradient(const std::function<Tensor(X)>& f, const Numbers& point) {
  constexpr double kStep = 1e-5;
  const auto at = [](const Numbers& numbers) { return from_data(numbers, {3, 4}); };
  const Numbers gradient = grad(f)(at(point)).to_vector<double>();
  for (size_t i = 0; i < point.size(); ++i) {
    const auto moved = [&](double step) {
      Numbers near = point;
      near[i] += step;
      return f(at(near)).item<double>();
    };
    const double slope = (moved(kStep) - moved(-kStep)) / (2 * kStep);
    EXPECT_NEAR(gradient[i], slope, 1e-6 * (1 + std::abs(slope))) << "element " << i;
  }
}

TEST(Indexing, FirstAndSecondDerivativesMatchFiniteDifferences) {
  const Tensor index = stored(tensor({{3, 0, 3}, {-1, 1, 1}}));
  const Tensor rows = stored(tensor({2, 0, 2}));
  std::vector<std::function<Tensor(X)>> functions{
      [&](X x) { return gather(x, 1, index); },
      [&](X x) { return gather(x, 1, index(Slice{}, Slice{0, 1})); },
      [](X x) { return sort(x).values * arange(4); },
      [](X x) { return topk(x, 2).values; },
      [](X x) { return cummax(x, 1).values; },
      [&](X x) { return embedding(rows, x); },
      [&](X x) { return index_add(x, 0, rows, x); },
      [&](X x) { return slice_assign(x, {rows, Slice{1}}, x(Slice{}, Slice{0, 3})); },
  };
  for (const Combine combine : kCombines) {
    functions.emplace_back(
        [&, combine](X x) { return scatter(x, 1, index, flip(x, {}), combine); });
  }
  // The zero is one of the factors of a product.
  const Numbers point{-0.6, 0.3, 1.8, -0.7, 1.4, -1.3, 0.5, -0.1, 0.9, -1.2, 1.1, 0};
  const Tensor direction = normals({3, 4}, float64);
  for (size_t i = 0; i < functions.size(); ++i) {
    SCOPED_TRACE(i);
    const auto value = [&](X x) { return sum(square(functions[i](x) + 1)); };
    expect_gradient(value, point);
    expect_gradient([&](X x) { return sum(grad(value)(x) * direction); }, point);
  }
}

TEST(Indexing, TiedExtremesShareTheGradient) {
  const auto f = [](const Tensors& a) {
    return sum(scatter(a[0], 0, tensor({0, 0, 0, 1}), a[1], Combine::max) * 3);
  };
  const Tensors results = with_grad(f, {tensor({2.0, 5.0}), tensor({2.0, 1.0, 2.0, 4.0})});
  expect_known({{results[1], {2}, {1, 3}}, {results[2], {4}, {1, 0, 1, 0}}});
}

TEST(Indexing, BadArgumentsThrowAtTheCall) {
  const Tensor x = grid();
  const Tensor one = tensor({0});
  const std::vector<std::pair<std::function<Tensor()>, const char*>> cases{
      {[&] { return x(x > 0); }, "must be integers, not bool"},
      {[&] { return x(Tensor()); }, "empty handle"},
      {[&] { return gather(x, 1, one); }, "shape [1] does not fit shape [3, 4]"},
      {[&] { return gather(x, 1, expand(one, {4, 1})); }, "does not fit"},
      {[&] { return gather(x, 2, one); }, "dim 2 is out of range"},
      {[&] { return index_select(x, 0, expand(one, {1, 1})); }, "at most one dim"},
      {[&] { return gather_nd(x, expand(one, {3})); }, "not rows of coordinates"},
      {[&] { return embedding(one, x(0)); }, "must be a matrix"},
      {[&] { return one_hot(one, -1); }, "must not be negative"},
      {[&] { return index_add(x, 0, one, x); }, "does not broadcast"},
      {[&] { return scatter(one.to(int8), 0, one, 200); }, "does not fit int8"},
      {[&] { return scatter(one, 0, one, 1, static_cast<Combine>(9)); }, "not a Combine"},
  };
  for (const auto& [call, text] : cases) {
    EXPECT_THAT(call, ThrowsMessage<ArgumentError>(HasSubstr(text)));
  }
  EXPECT_THROW((void)zeros({0})(one), IndexError);
}

}  // namespace
}  // namespace lazyfuse::testing
