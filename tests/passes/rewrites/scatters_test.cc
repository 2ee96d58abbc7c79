// The float scatters that a GPU computes with integers, or by sorting.
#include <gmock/gmock.h>

#include <cfloat>
#include <cmath>
#include <cstring>

#include "tests/support/expect.h"
#include "tests/support/inputs.h"
#include "tests/support/simulator.h"
#include "tests/support/snapshot.h"

namespace lazyfuse::testing {
namespace {

const Values kEdges{0.0,     -0.0,     1,       -1,         0.1,  3e-39, FLT_TRUE_MIN,
                    FLT_MIN, -FLT_MIN, 0x1p100, -0x1.8p100, kInf, -kInf, kNan};

// The result of a GPU's plan: on the GPU if there is one, and else in the simulator.
std::vector<float> on_a_gpu(const Tensor& x) {
  if (x.device().is_cuda()) return x.to_vector<float>();
  const auto [graph, feed] = snapshot({x});
  const std::string bytes = simulate(graph, feed, true)[0];
  std::vector<float> result(x.numel());
  std::memcpy(result.data(), bytes.data(), bytes.size());
  return result;
}

bool is_summed_in_one_pass(const Tensor& sums) {
  return explain({sums}, {.target = "sm_90"}).text().find("= gather ") == std::string::npos;
}

// A bin for each base and each two values, and one more for each base alone.
TEST(FloatScatters, MeetEveryEdgeValueInEveryRole) {
  Values bases;
  Values terms;
  Values bins;
  for (const double base : kEdges) {
    for (const double a : kEdges) {
      for (const double b : kEdges) {
        terms.insert(terms.end(), {a, b});
        bins.insert(bins.end(), 2, static_cast<double>(bases.size()));
        bases.push_back(base);
      }
    }
    bases.push_back(base);
  }
  for (const DType dtype : {float32, float64}) {
    for (const Combine combine : {Combine::add, Combine::min, Combine::max}) {
      expect_correct({scatter(vector_of(bases, dtype), 0, vector_of(bins, int32),
                              vector_of(terms, dtype), combine)});
    }
  }

  bases.resize(6200);
  terms.resize(8 * bases.size());
  bins.resize(terms.size(), static_cast<double>(bases.size() - 1));
  const Tensor sums = index_add(vector_of(bases), 0, vector_of(bins, int32), vector_of(terms));
  ASSERT_TRUE(is_summed_in_one_pass(sums));
  expect_correct({sums});
}

TEST(FloatScatters, ASumIsTheNearestFloatAndSortsNothing) {
  const Tensor index = choices({30000}, 7, int32);
  const Tensor values = normals({30000}) * exp(normals({30000}));
  eval(values);
  const Tensor sums = index_add(zeros({7}), 0, index, values);
  EXPECT_THAT(explain({sums}, {.target = "sm_90"}).text(),
              ::testing::Not(::testing::HasSubstr("argsort")));

  std::array<long double, 7> exact{};
  const std::vector<int32_t> bins = index.to_vector<int32_t>();
  const std::vector<float> terms = values.to_vector<float>();
  for (size_t i = 0; i < terms.size(); ++i) exact.at(bins[i]) += terms[i];
  EXPECT_THAT(on_a_gpu(sums),
              ::testing::ElementsAreArray(std::vector<float>(exact.begin(), exact.end())));
}

// The most values that one word takes, and the fewest that take two.
constexpr int64_t kMostInOneWord = (1 << 18) - 1;

// Beside many empty bins, the sum is scaled by its largest value.
std::array<float, 2> sums_by_both_methods(const Tensor& values) {
  const Tensor index = zeros({values.numel()}, {.dtype = int32});
  const Tensor alone = index_add(zeros({1}), 0, index, values);
  const Tensor among_many = index_add(zeros({values.numel() / 7}), 0, index, values);
  EXPECT_TRUE(is_summed_in_one_pass(alone));
  EXPECT_FALSE(is_summed_in_one_pass(among_many));
  return {on_a_gpu(alone)[0], on_a_gpu(among_many)[0]};
}

TEST(FloatScatters, NoBinOverflowsOrLosesItsDenormals) {
  std::vector<int64_t> counts{kMostInOneWord, kMostInOneWord + 1};
  // Words that span 16 exponents take the first of these, and no more.
  if (default_device().is_cuda()) counts.insert(counts.end(), {1 << 24, (1 << 24) + 1});
  for (const int64_t count : counts) {
    for (const double each : {-0x1.fffffep81, double{FLT_TRUE_MIN}}) {
      EXPECT_THAT(sums_by_both_methods(full({count}, each)),
                  ::testing::Each(static_cast<float>(each * static_cast<double>(count))));
    }
  }
}

TEST(FloatScatters, ManySmallValuesCountBesideALargeOne) {
  for (const int64_t count : {kMostInOneWord, 2 * kMostInOneWord}) {
    for (const float each : {1.4e-11F, -3.3e-9F}) {
      const Tensor values = slice_assign(full({count}, each), {count / 2}, 1);
      for (const float sum : sums_by_both_methods(values))
        EXPECT_NEAR(sum, 1 + double{each} * static_cast<double>(count - 1), 0x1p-24);
    }
  }
}

TEST(FloatScatters, FullBinsAreExactAtEveryExponent) {
  Values terms;
  Values bins;
  std::vector<float> expected;
  for (int power = -149; power <= 104; ++power) {
    for (const double digits : {0xffffff, -0xfffff0, 3, -1, 5, 1, 0, 2}) {
      terms.push_back(std::ldexp(digits, power));
      bins.push_back(static_cast<double>(expected.size()));
    }
    expected.push_back(std::ldexp(25.0F, power));
  }
  const Tensor sums =
      index_add(zeros({std::ssize(expected)}), 0, vector_of(bins, int32), vector_of(terms));
  ASSERT_TRUE(is_summed_in_one_pass(sums));
  EXPECT_EQ(on_a_gpu(sums), expected);
}

TEST(FloatScatters, TheNumberOfBinsIsNotCompiledIn) {
  const auto ptx = [](int64_t bins) {
    const Tensors x{ones({bins}), choices({100'000}, 9000, int32), ones({100'000})};
    eval(x);
    return explain({index_add(x[0], 0, x[1], x[2])}, {.target = "sm_90"}).ptx();
  };
  EXPECT_EQ(ptx(9200), ptx(10'000));
}

TEST(FloatScatters, AFewValuesIntoManyBinsAreSorted) {
  const Tensor sums =
      index_add(zeros({1'000'000, 8}), 0, choices({1000}, 1000), normals({1000, 8}));
  EXPECT_THAT(explain({sums}, {.target = "sm_90"}).text(), ::testing::HasSubstr("argsort"));
}

TEST(FloatScatters, TheNumberOfBinsIsNotCompiledIntoASortedOne) {
  const auto ptx = [](int64_t bins) {
    const Tensors x{ones({bins, 64}), choices({4096}, 9000, int32), ones({4096, 64})};
    eval(x);
    const auto report = explain({index_add(x[0], 0, x[1], x[2])}, {.target = "sm_90"});
    EXPECT_THAT(report.text(), ::testing::HasSubstr("argsort"));
    return report.ptx();
  };
  EXPECT_EQ(ptx(9216), ptx(10'240));
}

// The CPU shares the bins of wide rows among its tasks.
TEST(FloatScatters, RowsOfAnyWidthReachTheirBins) {
  for (const auto& [rows, bins, width] :
       {std::tuple{1100, 37, 67}, {70, 3000, 512}, {4200, 1, 8}, {300, 11, 5}}) {
    const Tensor index = choices({rows}, bins, int32);
    const Tensor values = choices({2, rows, width}, 9).to(float32);
    const Tensor sums = index_add(ones({2, bins, width}), 1, index, values);
    expect_like({sums}, {index_add(ones({2, bins, width}), 1, index, values)});
  }
}

// A CPU's last vector of a row meets some bins again.
TEST(FloatScatters, RaggedRowsKeepTheSignOfZero) {
  const Tensor sums = index_add(full({2, 21}, -0.0), 0, tensor({1}), full({1, 21}, -0.0));
  if (!sums.device().is_cuda()) {
    EXPECT_THAT(bitcast(sums, int32).to_vector<int>(), ::testing::Each(INT32_MIN));
  }
  expect_correct({index_add(ones({3, 21}), 0, tensor({1, 2, 1}), normals({3, 21}))});
}

// A CPU takes these in parts, and the last few values by themselves.
TEST(FloatScatters, ManyValuesReachFewBinsOfEachRow) {
  for (const DType dtype : {float32, float64}) {
    for (const auto& [outer, count, inner] : {std::tuple{1, 70'016, 1}, {2, 12'345, 3}}) {
      const Tensor values = (counting({outer, count, inner}) % 7 - 3).to(dtype);
      expect_correct(
          {index_add(ones({outer, 5, inner}, {.dtype = dtype}), 1, choices({count}, 5), values)});
    }
  }
}

TEST(FloatScatters, SumsInPartsKeepTheSignOfZero) {
  const Tensor index = arange(70'001) % 2;
  const Tensor sums = index_add(full({3}, -0.0), 0, index, where(index == 0, -0.0, 0.0));
  if (sums.device().is_cuda()) GTEST_SKIP() << "only a CPU sums in parts";
  EXPECT_THAT(bitcast(sums, int32).to_vector<int>(),
              ::testing::ElementsAre(INT32_MIN, 0, INT32_MIN));
}

// The oracle allows a sum any order, and one by one this would be many times further off.
TEST(FloatScatters, AddALongSortedRunAsATree) {
  for (const auto& [count, bins, width] : {std::tuple{100'000, 3, 32}, {100'000, 1'000'000, 1}}) {
    const Tensor index = zeros({count}, {.dtype = int32});
    const Tensor total = index_add(zeros({bins, width}), 0, index, full({count, width}, 0.1));
    EXPECT_NEAR(on_a_gpu(total)[0], 0.1 * count, 3e-8 * count) << bins;
  }
}

TEST(IntegerScatters, EachItemOfABatchHasBinsOfItsOwn) {
  for (const int64_t values : {16384, 16387}) {
    for (const Combine combine : {Combine::add, Combine::max}) {
      const Tensor counts = scatter(choices({3, 5000}, 9, int32), 1, choices({3, values}, 5000),
                                    choices({3, values}, 100, int32), combine);
      EXPECT_THAT(explain({counts}, {.target = "sm_90"}).text(),
                  ::testing::ContainsRegex("scatter_parts.*int32\\[3, 1, 5000\\]"));
      expect_correct({counts});
    }
  }
  const Tensor index = choices({7, 20001}, 2000);
  expect_correct({scatter_add(zeros({7, 2000}, {.dtype = int32}), 1, index, 1)});
}

}  // namespace
}  // namespace lazyfuse::testing
