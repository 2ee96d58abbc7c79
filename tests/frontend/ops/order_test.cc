// Scans, sorting and selection against plain C++, and at their edges.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "tests/support/expect.h"

namespace lazyfuse::testing {
namespace {

using X = const Tensor&;
using Selection = std::function<ValuesIndices(X)>;

struct Edge {
  Values input;
  Values values;
  Values indices;
  Values gradient;  // Of the sum of the values.
};

void expect_edges(const Selection& f, const std::vector<Edge>& edges) {
  std::vector<Row> rows;
  for (const Edge& edge : edges) {
    const Tensor x = vector_of(edge.input);
    const auto [values, indices] = f(x);
    const std::string label = ::testing::PrintToString(edge.input);
    rows.push_back({values, edge.values, 0, label});
    rows.push_back({indices, edge.indices, 0, label});
    rows.push_back({slope([&](X a) { return f(a).values; }, x), edge.gradient, 0, label});
  }
  expect_rows(rows);
}

TEST(Scans, RunAlongAnyDim) {
  const Tensor x = counting({2, 3}) + 1;
  expect_rows({{cumsum(x, 0), {1, 2, 3, 5, 7, 9}},
               {cumsum(x, -1), {1, 3, 6, 4, 9, 15}},
               {cumprod(x, 0), {1, 2, 3, 4, 10, 18}},
               {cumprod(x, 1), {1, 2, 6, 4, 20, 120}},
               {cumsum(reshape(x, {6, 1}), 1), {1, 2, 3, 4, 5, 6}}});
}

TEST(Scans, WidenIntegersUnlessToldOtherwise) {
  for (const DType dtype : kAllDtypes) {
    const Tensor x = ones({3}, {.dtype = dtype});
    EXPECT_EQ(cumsum(x, 0).dtype(), sum(x).dtype());
    EXPECT_EQ(cumprod(x, 0).dtype(), prod(x).dtype());
    EXPECT_EQ(cummax(x, 0).values.dtype(), dtype);
    EXPECT_EQ(cummin(x, 0).indices.dtype(), int64);
  }
  const Tensor x = vector_of({100, 100, 0, 100}, int8);
  expect_rows({{cumsum(x, 0), {100, 200, 200, 300}},
               {cumsum(x, 0, {.dtype = int8}), {100, -56, -56, 44}},
               {cumsum(x == 0, 0, {.dtype = bool_}), {0, 0, 1, 1}},
               {cumprod(x, 0, {.dtype = bool_}), {1, 1, 0, 0}}});
}

TEST(Scans, HalfFloatsDoNotStall) {
  EXPECT_EQ(cumsum(ones({3000}, {.dtype = float16}), 0)(-1).item<double>(), 3000);
  EXPECT_EQ(cumsum(ones({1024}, {.dtype = bfloat16}), 0)(-1).item<double>(), 1024);
}

TEST(Scans, ALongFloatSumIsAccurateAndRepeats) {
  const Tensor x = noise({(1 << 22) + 4}, float32, 0, 0, 1);
  const Values terms = values_of(x);
  const Values sums = values_of(cumsum(x, 0));
  double exact = 0;
  double worst = 0;
  for (size_t i = 0; i < terms.size(); ++i) {
    exact += terms[i];
    worst = std::max(worst, std::abs(sums[i] - exact) / exact);
  }
  EXPECT_LT(worst, 8 * epsilon(float32));  // Adding one by one misses by hundreds.
  EXPECT_TRUE(sums == values_of(cumsum(x, 0)));
}

TEST(Scans, RunningExtremesTakeTheLatestOfATie) {
  expect_edges([](X x) { return cummax(x, 0); },
               {{{2, 5, 5}, {2, 5, 5}, {0, 1, 2}, {1, 1, 1}},
                {{1, kNan, kNan}, {1, kNan, kNan}, {0, 1, 2}, {1, 1, 1}},
                {{1, kNan, 2}, {1, kNan, kNan}, {0, 1, 1}, {1, 2, 0}},
                {{-kInf, -kInf, -kInf}, {-kInf, -kInf, -kInf}, {0, 1, 2}, {1, 1, 1}},
                {{-0.0, 0, -1}, {-0.0, 0, 0}, {0, 1, 1}, {1, 2, 0}},
                {{kInf, 1, kInf}, {kInf, kInf, kInf}, {0, 0, 2}, {2, 0, 1}}});
  expect_edges([](X x) { return cummin(x, 0); },
               {{{2, 5, 2}, {2, 2, 2}, {0, 0, 2}, {2, 0, 1}},
                {{1, kNan, 0}, {1, kNan, kNan}, {0, 1, 1}, {1, 2, 0}}});
}

// Each derivative of a product leaves out one more factor.
TEST(Scans, CumprodHasTwoDerivativesAtZeros) {
  const Values weights{1, 2, 3, 4};
  const Values direction{5, 6, 7, 8};
  Values points;
  Values gradients;
  Values curvatures;
  for (int zeros = 0; zeros < 16; ++zeros) {
    Values x{2, -3, 0.5, 4};
    for (int i = 0; i < 4; ++i) x[i] = (zeros >> i & 1) != 0 ? 0 : x[i];
    const auto derivative = [&](int first, int second) {
      double total = 0;
      double product = 1;
      for (int i = 0; i < 4; ++i) {
        product *= i == first || i == second ? 1 : x[i];
        total += i >= std::max(first, second) ? weights[i] * product : 0;
      }
      return total;
    };
    for (int i = 0; i < 4; ++i) {
      points.push_back(x[i]);
      gradients.push_back(derivative(i, i));
      curvatures.push_back(0);
      for (int j = 0; j < 4; ++j) curvatures.back() += j == i ? 0 : direction[j] * derivative(i, j);
    }
  }
  const Tensor x = from_data(points, {16, 4});
  const auto gradient = [&](X a) {
    return slope([&](X b) { return cumprod(b, 1) * vector_of(weights, float64); }, a);
  };
  const auto along = [&](X a) { return gradient(a) * vector_of(direction, float64); };
  expect_rows({{gradient(x), gradients, 1e-12},
               {slope(along, x), curvatures, 1e-12},
               {slope([](X a) { return cumprod(a, 0); }, vector_of({2, 0, 3})), {1, 8, 0}}});
}

TEST(Sort, PutsNanLastAndKeepsTiesInOrder) {
  expect_edges([](X x) { return sort(x); },
               {{{2, 5, 5}, {2, 5, 5}, {0, 1, 2}, {1, 1, 1}},
                {{1, kNan, kNan}, {1, kNan, kNan}, {0, 1, 2}, {1, 1, 1}},
                {{kNan, -kNan, kInf}, {kInf, kNan, kNan}, {2, 0, 1}, {1, 1, 1}},
                {{-kInf, -kInf, -kInf}, {-kInf, -kInf, -kInf}, {0, 1, 2}, {1, 1, 1}},
                {{-0.0, 0, -1}, {-1, -0.0, 0}, {2, 0, 1}, {1, 1, 1}},
                {{0, -0.0, -1}, {-1, 0, -0.0}, {2, 0, 1}, {1, 1, 1}},
                {{kInf, 1, kInf}, {1, kInf, kInf}, {1, 0, 2}, {1, 1, 1}}});
}

TEST(Topk, PutsNanFirstAndKeepsTiesInOrder) {
  expect_edges([](X x) { return topk(x, 2); },
               {{{2, 5, 5}, {5, 5}, {1, 2}, {0, 1, 1}},
                {{1, kNan, kNan}, {kNan, kNan}, {1, 2}, {0, 1, 1}},
                {{kNan, 4, 6}, {kNan, 6}, {0, 2}, {1, 0, 1}},
                {{4, 6, kNan}, {kNan, 6}, {2, 1}, {0, 1, 1}},
                {{-kInf, -kInf, -kInf}, {-kInf, -kInf}, {0, 1}, {1, 1, 0}},
                {{-0.0, 0, -1}, {-0.0, 0}, {0, 1}, {1, 1, 0}},
                {{kInf, 1, kInf}, {kInf, kInf}, {0, 2}, {1, 0, 1}}});
  expect_edges([](X x) { return topk(x, 2, {.largest = false}); },
               {{{kNan, 6, 4}, {4, 6}, {2, 1}, {0, 1, 1}}});
}

// The first `k` of a stable sort of the vector.
void expect_as_stable_sort(X x, int64_t k, bool descending) {
  const Values input = values_of(x);
  Values order(input.size());
  std::iota(order.begin(), order.end(), 0);
  const auto at = [&](double position) { return input[static_cast<size_t>(position)]; };
  std::ranges::stable_sort(order, {}, [&](double i) { return descending ? -at(i) : at(i); });
  order.resize(k);
  const auto [values, indices] = topk(x, k, {.largest = descending});
  eval(values, indices);
  EXPECT_TRUE(values_of(indices) == order);
  std::ranges::transform(order, order.begin(), at);
  EXPECT_TRUE(values_of(values) == order);
}

TEST(Sort, OrdersEveryDtypeToTheEndsOfItsRange) {
  const Tensor ends = vector_of({kInf, -kInf, 1e-7, -1e-7, 3e9, -3e9, 1e19, 4e4}, float64);
  const Tensor wide = cat({noise({92}, float64, 0, -200, 200), ends});
  for (const DType dtype : kAllDtypes) {
    SCOPED_TRACE(dtype);
    const Tensor x = wide.to(dtype);
    expect_as_stable_sort(x, 100, element_size(dtype) % 4 == 0);
  }
}

TEST(Sort, LongLinesMatchAStableSort) {
  const Tensor x = noise({200003}, int32, 0, -30000, 30000);
  for (const int64_t k : {1, 100, 700, 5000, 200003}) {
    SCOPED_TRACE(k);
    expect_as_stable_sort(x, k, true);
  }
}

TEST(Order, ANumberIsALineOfOne) {
  const Tensor x = tensor(3.0F);
  for (const Tensor& y : {cumsum(x, 0), cumprod(x, -1), cummax(x, 0).values, sort(x).values,
                          topk(x, 1).values, cummin(x, 0).indices + 3, sort(x).indices + 3}) {
    EXPECT_EQ(y.shape(), Shape{});
    EXPECT_EQ(y.item<double>(), 3);
  }
}

TEST(Order, EmptyTensorsKeepTheirShapes) {
  const Tensor x = zeros({2, 0, 3});
  for (const int dim : {0, 1, 2}) {
    for (const Tensor& y :
         {cumsum(x, dim), cumprod(x, dim), cummax(x, dim).values, sort(x, {.dim = dim}).values,
          slope([&](X a) { return cumprod(a, dim); }, x)}) {
      EXPECT_EQ(y.shape(), x.shape());
      EXPECT_EQ(values_of(y), Values{});
    }
  }
  const Tensor none = topk(ones({2, 5}), 0).values;
  EXPECT_EQ(none.shape(), (Shape{2, 0}));
  expect_rows({{none, {}}, {slope([](X a) { return topk(a, 0).values; }, ones({2})), {0, 0}}});
}

TEST(Order, BadArgumentsThrowAtTheCall) {
  const Tensor x = ones({2, 3});
  EXPECT_REFUSED(cumsum(x, 2), "cumsum: dim 2 is out of range for shape [2, 3]");
  EXPECT_REFUSED(cummin(x, -3), "cummin: dim -3 is out of range");
  EXPECT_REFUSED(sort(tensor(1), {.dim = 1}), "sort: dim 1 is out of range");
  EXPECT_REFUSED(topk(x, 4), "topk: k is 4, but dim -1 of shape [2, 3] has 3 elements");
  EXPECT_REFUSED(topk(x, -1), "topk: k is -1");
  EXPECT_REFUSED(topk(zeros({0}), 2), "has 0 elements");
  EXPECT_REFUSED(randperm(-1), "randperm: n must not be negative");
  EXPECT_REFUSED(randperm(129, {.dtype = int8}), "int8 cannot hold every integer below 129");
  EXPECT_REFUSED(randperm(258, {.dtype = bfloat16}), "bfloat16 cannot hold");
}

TEST(Randperm, HoldsEachNumberOnceOnAnyDevice) {
  for (const int64_t n : {0, 1, 257, 9000}) {
    Generator generator(7);
    const Tensor drawn =
        randperm(n, {.dtype = n == 257 ? bfloat16 : int64, .generator = &generator});
    expect_correct({drawn});
    Values numbers = values_of(drawn);
    EXPECT_EQ(std::ranges::is_sorted(numbers), n < 2);
    std::ranges::sort(numbers);
    EXPECT_EQ(numbers, values_of(arange(n)));
  }
}

TEST(Randperm, FavoursNoOrder) {
  Generator generator(3);
  std::map<Values, int> seen;
  for (int draw = 0; draw < 2400; ++draw) ++seen[values_of(randperm(4, {.generator = &generator}))];
  ASSERT_EQ(seen.size(), 24);
  double chi_squared = 0;
  for (const auto& [order, count] : seen) chi_squared += (count - 100) * (count - 100) / 100.0;
  EXPECT_LT(chi_squared, 49.7);  // With 23 degrees of freedom, one seed in a thousand is above.
}

}  // namespace
}  // namespace lazyfuse::testing
