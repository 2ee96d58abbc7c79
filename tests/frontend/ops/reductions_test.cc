// Reductions, softmax, the norms and cross-entropy.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/dtype.h"
#include "tests/support/expect.h"

namespace lazyfuse::testing {
namespace {

double total(const Values& v) { return std::accumulate(v.begin(), v.end(), 0.0); }
double average(const Values& v) { return total(v) / static_cast<double>(v.size()); }

Values each(Values v, const std::function<double(double)>& f) {
  std::ranges::transform(v, v.begin(), f);
  return v;
}

double log_sum_exp(const Values& v) {
  return std::log(total(each(v, [](double x) { return std::exp(x); })));
}

double squares_around(const Values& v, double centre) {
  return total(each(v, [=](double x) { return (x - centre) * (x - centre); }));
}

// The elements of a 3-d tensor that meet in each result, in row-major order.
std::vector<Values> groups(const Tensor& x, const std::vector<int>& dims) {
  const Values values = values_of(x);
  const auto kept = [&](int dim) { return std::ranges::count(dims, dim) == 0; };
  std::vector<Values> result;
  for (int64_t i = 0; i < x.numel(); ++i) {
    const Shape& shape = x.shape();
    const std::array at{i / shape[2] / shape[1], i / shape[2] % shape[1], i % shape[2]};
    size_t group = 0;
    for (int dim = 0; dim < 3; ++dim) group = kept(dim) ? group * shape[dim] + at[dim] : group;
    result.resize(std::max(result.size(), group + 1));
    result[group].push_back(values[i]);
  }
  return result;
}

struct Reducer {
  const char* name;
  Tensor (*op)(In, Dims, ReduceOptions);
  double (*formula)(const Values&);
};

const std::vector<Reducer> kReducers{
    {"sum", sum, total},
    {"mean", mean, average},
    {"prod", prod,
     [](const Values& v) { return std::accumulate(v.begin(), v.end(), 1.0, std::multiplies()); }},
    {"amax", amax, [](const Values& v) { return std::ranges::max(v); }},
    {"amin", amin, [](const Values& v) { return std::ranges::min(v); }},
    {"argmax", argmax,
     [](const Values& v) { return static_cast<double>(std::ranges::max_element(v) - v.begin()); }},
    {"argmin", argmin,
     [](const Values& v) { return static_cast<double>(std::ranges::min_element(v) - v.begin()); }},
    {"any", any,
     [](const Values& v) -> double { return std::ranges::count(v, 0) < std::ssize(v); }},
    {"all", all, [](const Values& v) -> double { return std::ranges::count(v, 0) == 0; }},
    {"logsumexp", logsumexp, log_sum_exp},
    {"var", [](In x, Dims dims, ReduceOptions) { return var(x, dims); },
     [](const Values& v) {
       return squares_around(v, average(v)) / (static_cast<double>(v.size()) - 1);
     }},
    {"stddev", [](In x, Dims dims, ReduceOptions) { return stddev(x, dims, {.correction = 0}); },
     [](const Values& v) {
       return std::sqrt(squares_around(v, average(v)) / static_cast<double>(v.size()));
     }},
};

void expect_reducers(const Tensor& x, const std::vector<int>& dims) {
  SCOPED_TRACE(::testing::Message() << x.dtype() << " over " << Shape(dims));
  std::vector<Row> rows;
  for (const auto& [name, op, formula] : kReducers) {
    Row row{op(x, dims, {}), {}, 0, name};
    const DType dtype = row.actual.dtype();
    if (ir::is_float(dtype)) row.tolerance = (ir::is_half(dtype) ? 1 : 16) * epsilon(dtype);
    for (const Values& group : groups(x, dims)) row.expected.push_back(formula(group));
    rows.push_back(row);
  }
  expect_rows(rows);
}

TEST(Reductions, FollowTheirFormulasOverAnyDims) {
  const Tensor x = noise({3, 4, 5}, float32, 1, -2, 2);
  for (const std::vector<int>& dims :
       std::vector<std::vector<int>>{{}, {0}, {1}, {2}, {0, 1}, {0, 2}, {1, 2}, {0, 1, 2}}) {
    expect_reducers(x, dims);
  }
}

TEST(Reductions, FollowTheirFormulasInEveryDtype) {
  for (const DType dtype : kAllDtypes) expect_reducers(noise({2, 3, 5}, dtype, 2, 0, 4), {2});
}

TEST(Reductions, TakeTheirOptions) {
  const Tensor x = tensor({{100, 100, -7}, {1, 2, 4}}, {.dtype = int8});
  EXPECT_EQ(sum(x, -1, {.keepdim = true}).shape(), (Shape{2, 1}));
  EXPECT_EQ(argmax(x, {}, {.keepdim = true}).shape(), (Shape{1, 1}));
  EXPECT_EQ(var(x, 0, {.keepdim = true}).shape(), (Shape{1, 3}));
  EXPECT_EQ(argmin(x, 0, {.dtype = uint8}).dtype(), uint8);
  expect_rows({
      {sum(x, 1), {193, 7}},
      {sum(x, 1, {.dtype = int8}), {-63, 7}},
      {sum(x, 1, {.dtype = bool_}), {1, 1}},
      {mean(x, 0, {.dtype = int8}), {50, 51, -1}},
      {mean(tensor(3.0), -1), {3}},
      {argmax(tensor(3.0), 0), {0}},
  });
  EXPECT_REFUSED(sum(x, {0, -2}), "sum: dims [0, -2] name dim 0 of shape [2, 3] twice");
  EXPECT_REFUSED(amax(zeros({2, 0}), 1), "amax: a reduced dim of shape [2, 0] is empty");
  EXPECT_REFUSED(max_with_indices(zeros({0}), 0), "is empty");
  EXPECT_REFUSED(argmax(zeros({300}), 0, {.dtype = uint8}), "holds them, not uint8");
  EXPECT_REFUSED(logsumexp(x, 0, {.dtype = int32}), "cannot give int32");
  EXPECT_REFUSED(softmax(x, 2), "out of range");
}

TEST(Reductions, OfNothing) {
  const Tensor x = counting({2, 0});
  expect_rows({
      {sum(x, 1), {0, 0}},
      {prod(x, 1), {1, 1}},
      {mean(x, 1), {kNan, kNan}},
      {var(x, 1), {kNan, kNan}},
      {logsumexp(x, 1), {-kInf, -kInf}},
      {any(x), {0}},
      {all(x), {1}},
      {amax(counting({0, 2}), 1), {}},
      {softmax(x), {}},
      {layer_norm(x), {}},
  });
}

TEST(Reductions, KeepTheirAccuracy) {
  expect_rows({
      {sum(vector_of(Values(1024, 1), bfloat16)), {1024}},
      {mean(vector_of(Values(8, 60000), float16)), {60000}},
      {mean(vector_of(Values(49, 1))), {1}},
      {var(vector_of({1e7 + 1, 1e7 + 2, 1e7 + 3})), {1}},
      {var(vector_of({1e7, 1e7 + 1})), {0.5}},  // No float32 holds this mean.
      {softmax(vector_of({-kInf, 1000, -kInf, 1000})), {0, 0.5, 0, 0.5}},
      {log_softmax(vector_of({-kInf, 1000})), {-kInf, 0}},
      {softmax(tensor({{2.0}, {-2.0}}) * 3e38), {kNan, kNan}},
      {sum(abs(counting({4, 1}) - counting({4})), 1), {6, 4, 4, 6}},
  });
}

TEST(Reductions, TiesNansAndInfinities) {
  const Tensor x =
      tensor({{2.0, 5.0, 5.0}, {1.0, kNan, kNan}, {-kInf, -kInf, -kInf}, {kInf, 1.0, kInf}});
  const double third = 1.0 / 3;
  const auto by_row = [&](Tensor (*f)(In, Dims, ReduceOptions)) {
    return slope([f](const Tensor& v) { return f(v, 1, {}); }, x);
  };
  constexpr double kClose = 1e-6;
  expect_rows({
      {amax(x, 1), {5, kNan, -kInf, kInf}},
      {argmax(x, 1), {1, 1, 0, 0}},
      {min_with_indices(x, 1).values, {2, kNan, -kInf, 1}},
      {min_with_indices(x, 1).indices, {0, 1, 0, 1}},
      {logsumexp(x, 1), {5.717736, kNan, -kInf, kInf}, kClose},
      {by_row(amax), {0, 0.5, 0.5, kNan, kNan, kNan, third, third, third, 0.5, 0, 0.5}, kClose},
      {by_row(prod), {25, 10, 10, kNan, kNan, kNan, kNan, kNan, kNan, kNan, kInf, kNan}, kClose},
      {by_row(logsumexp),
       {0.0242889, 0.4878556, 0.4878556, kNan, kNan, kNan, 0, 0, 0, kNan, 0, kNan},
       kClose},
      {slope([](const Tensor& v) { return max_with_indices(v, 1).values; }, x),
       {0, 1, 0, 0, 1, 0, 1, 0, 0, 1, 0, 0}},
      {slope([](const Tensor& v) { return prod(v, 1); },
             tensor({{2.0, 0.0, 3.0}, {0.0, 0.0, 3.0}})),
       {0, 6, 0, 0, 0, 0}},
      {slope([](const Tensor& v) { return stddev(v); }, vector_of({4, 4})), {0, 0}},
  });
}

TEST(Normalizations, FollowTheirFormulas) {
  for (const DType dtype : kFloatDtypes) {
    SCOPED_TRACE(dtype);
    const Tensor x = noise({3, 2, 7}, dtype);
    const NormOptions affine{noise({2, 7}, dtype, 1), noise({2, 7}, dtype, 2), 0.5, 2};
    const Values weight = values_of(affine.weight.value_or(x));
    const Values bias = values_of(affine.bias.value_or(x));
    const double tolerance = (ir::is_half(dtype) ? 1 : 16) * epsilon(dtype);
    Row soft{softmax(x), {}, tolerance};
    Row log_soft{log_softmax(x), {}, tolerance};
    Row layer{layer_norm(x, affine), {}, tolerance};
    Row rms{rms_norm(x, affine), {}, tolerance};
    for (const Values& row : groups(x, {2})) {
      for (const double v : row) {
        log_soft.expected.push_back(v - log_sum_exp(row));
        soft.expected.push_back(std::exp(log_soft.expected.back()));
      }
    }
    for (const Values& row : groups(x, {1, 2})) {
      for (auto [result, centre] : {std::pair(&layer, average(row)), std::pair(&rms, 0.0)}) {
        const double deviation = std::sqrt(squares_around(row, centre) / 14 + 0.5);
        for (int i = 0; i < 14; ++i) {
          result->expected.push_back((row[i] - centre) / deviation * weight[i] + bias[i]);
        }
      }
    }
    expect_rows({soft, log_soft, layer, rms});
  }
  const Tensor x = zeros({2, 3});
  EXPECT_REFUSED(layer_norm(x, {.weight = ones({2})}), "the weight has shape [2]");
  EXPECT_REFUSED(rms_norm(x, {.dims = 3}), "cannot normalise the last 3 dims of shape [2, 3]");
  EXPECT_REFUSED(rms_norm(x, {.eps = -1}), "eps");
}

TEST(CrossEntropy, FollowsItsFormulaWithAllOptions) {
  const Tensor x = noise({2, 2, 5});
  const std::vector<int> classes{4, 0, 3, 2};
  for (const double smoothing : {0.0, 0.2}) {
    Values losses;
    Values gradient;
    for (const Values& row : groups(x, {2})) {
      const int wanted = classes[losses.size()];
      losses.push_back(0);
      for (int c = 0; c < 5; ++c) {
        const double target = smoothing / 5 + (c == wanted ? 1 - smoothing : 0);
        const double log_p = row[c] - log_sum_exp(row);
        gradient.push_back(wanted == 3 ? 0 : (std::exp(log_p) - target) / 3);
        if (wanted != 3) losses.back() -= target * log_p;
      }
    }
    const auto loss = [&](const Tensor& logits, Reduction reduction) {
      return cross_entropy(logits, from_data(classes, {2, 2}, {.dtype = uint8}),
                           {3, smoothing, reduction});
    };
    expect_rows({
        {loss(x, Reduction::none), losses, 1e-6},
        {loss(x, Reduction::sum), {total(losses)}, 1e-6},
        {loss(x, Reduction::mean), {total(losses) / 3}, 1e-6},
        {grad(loss)(x, Reduction::mean), gradient, 1e-6},
    });
  }
}

TEST(CrossEntropy, Edges) {
  const Tensor x = tensor({{0.0, -kInf}, {1.0, 1.0}});
  const auto all_ignored = [](const Tensor& v) { return cross_entropy(v, tensor({-100, -100})); };
  const CrossEntropyOptions none{.reduction = Reduction::none};
  expect_rows({
      {cross_entropy(x, tensor({0, -100}), none), {0, 0}},
      {cross_entropy(x(1), tensor(1)), {std::log(2)}, 1e-6},
      {all_ignored(x), {kNan}},
      {grad(all_ignored)(x), {0, 0, 0, 0}, 1e-6},
  });
  EXPECT_REFUSED(cross_entropy(x, zeros({2})), "classes must be integers");
  EXPECT_REFUSED(cross_entropy(x, tensor({0})),
                 "classes of shape [1] do not match logits of shape [2, 2]");
  EXPECT_REFUSED(cross_entropy(tensor(1.0), tensor(0)), "do not match");
  EXPECT_REFUSED(cross_entropy(x, tensor({0, 0}), {.label_smoothing = 2}), "label_smoothing");
}

TEST(Comparing, WholeTensors) {
  const Tensor x = vector_of({1, 100, kInf});
  EXPECT_TRUE(allclose(x, vector_of({1, 100.0005, kInf})));
  EXPECT_FALSE(allclose(x, vector_of({1, 100.002, kInf})));
  EXPECT_TRUE(allclose(x, vector_of({1.5, 100, kInf}), 0, 0.5));
  EXPECT_FALSE(allclose(x, vector_of({1, kInf, kInf})));
  EXPECT_FALSE(allclose(vector_of({1, 100, kNan}), vector_of({1, 100, kNan})));
  EXPECT_FALSE(allclose(tensor({INT64_MAX}), tensor({INT64_MAX - 1}), 0, 0.5));
  EXPECT_FALSE(allclose(tensor({INT64_MAX}), tensor({INT64_MIN}), 0, 2));
  EXPECT_TRUE(equal(counting({3}), counting({3}, int8)));
  EXPECT_FALSE(equal(counting({3}), vector_of({0, 1, 3}, int8)));
  EXPECT_FALSE(equal(counting({3}), counting({1, 3})));
  EXPECT_REFUSED(allclose(x, zeros({2})), "do not broadcast");
}

}  // namespace
}  // namespace lazyfuse::testing
