// The float scatters that a GPU computes with integers, or by sorting.
#include <gmock/gmock.h>

#include <cfloat>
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

Tensor in_one_bin(const Tensor& values) {
  return index_add(zeros({1}), 0, zeros({values.numel()}, {.dtype = int32}), values);
}

TEST(FloatScatters, NoBinOverflowsOrLosesItsDenormals) {
  for (const int64_t count : {kMostInOneWord, kMostInOneWord + 1}) {
    for (const double each : {-0x1.fffffep100, double{FLT_TRUE_MIN}}) {
      EXPECT_EQ(on_a_gpu(in_one_bin(full({count}, each)))[0],
                static_cast<float>(each * static_cast<double>(count)));
    }
  }
}

TEST(FloatScatters, ManySmallValuesCountBesideALargeOne) {
  for (const int64_t count : {kMostInOneWord, 2 * kMostInOneWord}) {
    for (const float each : {1.4e-11F, -3.3e-9F}) {
      const Tensor values = slice_assign(full({count}, each), {count / 2}, 1);
      EXPECT_NEAR(on_a_gpu(in_one_bin(values))[0],
                  1 + double{each} * static_cast<double>(count - 1), 0x1p-24);
    }
  }
}

TEST(FloatScatters, AFewValuesIntoManyBinsAreSorted) {
  const Tensor sums =
      index_add(zeros({1'000'000, 8}), 0, choices({1000}, 1000), normals({1000, 8}));
  EXPECT_THAT(explain({sums}, {.target = "sm_90"}).text(), ::testing::HasSubstr("argsort"));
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

// The oracle allows a sum any order, and one by one this would be many times further off.
TEST(FloatScatters, AddALongSortedRunAsATree) {
  for (const auto& [count, bins, width] : {std::tuple{100'000, 3, 32}, {100'000, 1'000'000, 1}}) {
    const Tensor index = zeros({count}, {.dtype = int32});
    const Tensor total = index_add(zeros({bins, width}), 0, index, full({count, width}, 0.1));
    EXPECT_NEAR(on_a_gpu(total)[0], 0.1 * count, 3e-8 * count) << bins;
  }
}

}  // namespace
}  // namespace lazyfuse::testing
